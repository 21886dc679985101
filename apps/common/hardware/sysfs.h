#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace xlaunch {

/// Empty if the file cannot be read.
inline std::string first_word(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace xlaunch
