#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "runtime/device/xla/graph/program.h"

namespace xlaunch::detail::xla {

/// Notices a loop that keeps making new programs.
class RecompileCheck {
 public:
  /// For each new program. Returns a warning if there have been too many like it.
  std::optional<std::string> note(const Program& program);

 private:
  struct Family {
    std::int64_t programs = 0;
    std::vector<Dims> shapes;  // of the latest
  };

  std::unordered_map<std::size_t, Family> by_operations_;
  Family all_;
};

}  // namespace xlaunch::detail::xla
