#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "lib/base/text.h"

namespace xlaunch::detail {

/// A file that others read while it grows.
class LogFile {
 public:
  explicit LogFile(std::filesystem::path path)
      : path_(std::move(path)), file_(path_, std::ios::binary | std::ios::app) {
    check();
  }

  void append(std::string_view record) {
    file_ << record << std::flush;
    check();
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void check() const {
    if (!file_)
      throw std::runtime_error(concat("cannot write ", path_.string(), ": ", error_text(errno)));
  }

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace xlaunch::detail
