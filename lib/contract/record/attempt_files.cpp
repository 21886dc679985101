#include "lib/contract/record/attempt_files.h"

#include <sys/stat.h>

#include <chrono>
#include <map>

#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr const char* kAttemptsName = "attempts";
constexpr off_t kLargestAttemptFile = 16 << 20;

std::map<std::int64_t, fs::path> attempts_by_number(const fs::path& run) {
  std::map<std::int64_t, fs::path> attempts;
  if (!fs::is_directory(run / kAttemptsName)) return attempts;
  for (const auto& entry : fs::directory_iterator(run / kAttemptsName)) {
    const auto number = parse_integer(entry.path().filename().string());
    if (number && *number > 0 && *number < INT32_MAX) attempts.emplace(*number, entry.path());
  }
  return attempts;
}

/// Returns 0 or the error. NFS gives a file's present time only when it is opened.
int read_text_and_time(const fs::path& path, std::string& text, double& time) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat facts{};
  if (!file.is_open() || fstat(file.get(), &facts) != 0) return errno;
  if (facts.st_size > kLargestAttemptFile) return EFBIG;
  time =
      static_cast<double>(facts.st_mtim.tv_sec) + static_cast<double>(facts.st_mtim.tv_nsec) / 1e9;
  text.resize(facts.st_size);
  const ssize_t count = read(file.get(), text.data(), text.size());
  if (count < 0) return errno;
  text.resize(count);
  return 0;
}

}  // namespace

double unix_time() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration<double>(std::chrono::floor<std::chrono::milliseconds>(now)).count();
}

std::vector<fs::path> attempt_folders(const fs::path& run) {
  std::vector<fs::path> folders;
  for (const auto& [number, folder] : attempts_by_number(run)) folders.push_back(folder);
  return folders;
}

fs::path make_attempt_folder(const fs::path& run) {
  fs::create_directory(run / kAttemptsName);
  const auto earlier = attempts_by_number(run);
  for (std::int64_t number = earlier.empty() ? 1 : earlier.rbegin()->first + 1;; ++number) {
    fs::path folder = run / kAttemptsName / std::to_string(number);
    if (fs::create_directory(folder)) return folder;
  }
}

std::optional<AttemptFile> read_attempt_file(const fs::path& path) {
  AttemptFile file{.path = path};
  std::string text;
  int error = ESTALE;  // another host has replaced it meanwhile
  for (int tries = 0; error == ESTALE && tries < 5; ++tries)
    error = read_text_and_time(path, text, file.heartbeat);
  if (error == ENOENT || error == ENOTDIR) return std::nullopt;
  if (error != 0) throw UsageError(concat("cannot read ", path.string(), ": ", error_text(error)));
  try {
    file.content = json::parse(text);
    if (json::member(file.content, "version").get<int>() <= kRunRecordVersion) return file;
  } catch (const json::Error& damage) {
    throw UsageError(concat(path.string(), " is damaged (", damage.what(), "); delete it"));
  }
  throw UsageError(path.string() + " was written by a newer xlaunch; read it with that");
}

}  // namespace xlaunch
