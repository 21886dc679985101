#pragma once

#include <set>
#include <string>
#include <vector>

#include "lib/base/environment.h"

namespace xlaunch {

/// Takes what looks like a secret out of text: the value of a flag, variable or parameter with a
/// name such as --api-key, the credentials in a URL, and the tokens of well-known services.
class Redactor {
 public:
  /// Learns their secrets, so as to find them also where no name stands before them.
  Redactor(const std::vector<std::string>& command, const Environment& environment);
  void learn_from(std::string_view text);

  /// The results are UTF-8.
  [[nodiscard]] std::string text(std::string_view given) const;
  [[nodiscard]] std::vector<std::string> command(const std::vector<std::string>& given) const;

 private:
  std::set<std::string> secrets_;
};

}  // namespace xlaunch
