#pragma once

#include <array>
#include <random>
#include <string>

#include "lib/base/environment.h"

namespace xlaunch {

/// More rounds, under sanitizers, make the mutation tests a fuzzer.
inline std::int64_t rounds() {
  return std::stoll(lookup(current_environment(), "FUZZ_ROUNDS").value_or("3000"));
}

/// Makes a few small edits to JSON, the same ones in every run.
class Mutator {
 public:
  std::string mutated(std::string text) {
    for (std::size_t edits = 1 + below(3); edits > 0 && !text.empty(); --edits) edit(text);
    return text;
  }
  std::size_t below(std::size_t end) { return random_() % end; }

 private:
  void edit(std::string& text) {
    constexpr std::array kValues = {"0",
                                    "1",
                                    "2",
                                    "3",
                                    "4",
                                    "6",
                                    "-1",
                                    "1.5",
                                    "1e999",
                                    "null",
                                    "[]",
                                    "{}",
                                    "[0,1]",
                                    "\"\"",
                                    "4294967296",
                                    "72057594037927936",
                                    "9223372036854775807",
                                    "9223372036854775808",
                                    "18446744073709551616",
                                    R"({"$f64":"00"})",
                                    R"({"$bytes":"f"})",
                                    R"({"$f64":"000000000000f87f"})",
                                    R"({"$bytes":"ff"})"};
    constexpr std::array kTypes = {"F64", "I32", "U8", "F4", "F6_E2M3", "BF16", "C64"};
    constexpr const char* kDigits = "0123456789";
    const std::size_t at = below(text.size());
    const std::size_t digit = text.find_first_of(kDigits, at);
    const std::size_t type = text.find("F32", at);
    const std::size_t kind = below(8);
    if (kind == 0) {
      text[at] = static_cast<char>(below(256));
    } else if (kind == 1) {
      text.erase(at, below(30));
    } else if (kind == 2) {
      text.insert(at, text.substr(below(text.size()), below(60)));
    } else if (kind == 3 && type != std::string::npos) {
      text.replace(type, 3, kTypes.at(below(kTypes.size())));
    } else if (digit != std::string::npos) {  // Most edits keep the JSON well formed.
      text.replace(digit, text.find_first_not_of(kDigits, digit) - digit,
                   kValues.at(below(kValues.size())));
    }
  }

  std::mt19937 random_{4};  // NOLINT(bugprone-random-generator-seed)
};

}  // namespace xlaunch
