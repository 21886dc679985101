#pragma once

#include <iostream>
#include <set>

#include "apps/common/text/display.h"
#include "lib/base/text.h"

namespace xlaunch::track {

inline void say(std::string_view message) { std::cerr << "xlaunch: " + printable(message) + '\n'; }

/// Messages about one run, each kind once.
class Notes {
 public:
  explicit Notes(std::string subject) : subject_(std::move(subject)) {}

  template <typename... Parts>
  void say_once(const std::string& kind, const Parts&... parts) {
    if (said_.insert(kind).second) say(concat(subject_, ": ", parts...));
  }

 private:
  std::string subject_;
  std::set<std::string> said_;
};

}  // namespace xlaunch::track
