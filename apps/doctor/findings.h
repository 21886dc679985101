#pragma once

#include <iomanip>
#include <iostream>
#include <string_view>

namespace xlaunch {

/// Prints each finding as it is made, since the next check may take a while.
class Findings {
 public:
  void fact(std::string_view topic, std::string_view text) { print("ok", topic, text); }
  /// Something that may hurt a larger or a longer job.
  void warning(std::string_view topic, std::string_view text) {
    ++warnings_;
    print("warn", topic, text);
  }
  void problem(std::string_view topic, std::string_view text) {
    ++problems_;
    print("FIX", topic, text);
  }

  [[nodiscard]] int warnings() const { return warnings_; }
  [[nodiscard]] int problems() const { return problems_; }

 private:
  void print(std::string_view level, std::string_view topic, std::string_view text) {
    *out_ << std::left << std::setw(6) << level << std::setw(15) << topic << text << '\n'
          << std::flush;
  }

  std::ostream* out_ = &std::cout;
  int warnings_ = 0;
  int problems_ = 0;
};

}  // namespace xlaunch
