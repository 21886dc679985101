#include "apps/launch/supervise/error_file.h"

#include <sys/mman.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"

namespace xlaunch {

ErrorFile::ErrorFile(const std::optional<std::filesystem::path>& folder) {
  if (folder) {
    path_ = *folder / "error.json";
    return;
  }
  memory_ = FileDescriptor(
      checked(memfd_create("xlaunch-error", MFD_CLOEXEC), "cannot make a rank's error file"));
  path_ = concat("/proc/", getpid(), "/fd/", memory_.get());
}

std::string ErrorFile::message() const {
  constexpr std::uintmax_t kLargestFile = 1 << 20;
  std::error_code absent;
  if (std::filesystem::file_size(path_, absent) > kLargestFile) return "";
  const auto document = nlohmann::json::parse(std::ifstream(path_), nullptr, false);
  // Either {"message": "..."} or {"message": {"message": "...", "extraInfo": {...}}}.
  const nlohmann::json* node = &document;
  while (node->contains("message")) node = &node->at("message");
  return node->is_string() ? node->get<std::string>() : "";
}

}  // namespace xlaunch
