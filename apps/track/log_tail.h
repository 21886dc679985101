#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace xlaunch::track {

/// Reads a growing file, which a resume may cut short or replace.
class LogTail {
 public:
  struct Lines {
    std::vector<std::string> texts;
    bool is_cut = false;  // what was read before is gone, so this object is of no more use
    bool has_more = false;
  };

  explicit LogTail(std::filesystem::path file) : file_(std::move(file)) {}

  /// The next few thousand lines. One with no end counts only if the writer has ended.
  Lines read(bool has_writer_ended);

 private:
  std::filesystem::path file_;
  // While the last line is still in its place, so are those before it.
  std::streamoff last_line_at_ = -1;
  std::string last_line_;
};

}  // namespace xlaunch::track
