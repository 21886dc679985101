#include "runtime/track/run_id.h"

#include <algorithm>
#include <iomanip>
#include <random>

#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

std::string new_run_id() {
  std::random_device random;
  return concat(std::hex, std::setfill('0'), std::setw(8), random(), std::setw(8), random());
}

std::optional<AttemptFile> last_with_run_id(const std::filesystem::path& before) {
  auto folders = attempt_folders(before.parent_path().parent_path());
  folders.erase(std::ranges::find(folders, before), folders.end());
  for (; !folders.empty(); folders.pop_back()) {
    auto file = read_attempt_file(folders.back() / kRankFileName);
    if (file && file->content.contains("run_id")) return file;
  }
  return std::nullopt;
}

bool has_finished(const AttemptFile& rank) {
  const auto launcher = read_attempt_file(rank.path.parent_path() / kLauncherFileName);
  const bool launcher_knows = launcher && launcher->content.contains("end");
  const json::Value& content = (launcher_knows ? *launcher : rank).content;
  return content.contains("end") && content.at("end").value("state", "") == "finished";
}

/// A restart, or the same command again after an attempt that left nothing to resume from.
bool is_another_try(const AttemptFile& earlier, const json::Value& own) {
  const json::Value& theirs = earlier.content;
  const auto is_same = [&](const char* key) {
    return own.contains(key) && theirs.contains(key) && own.at(key) == theirs.at(key);
  };
  if (is_same("job") && !is_same("generation")) return true;
  return is_same("command") && is_same("settings") && !theirs.contains("saved_step") &&
         !has_finished(earlier);
}

}  // namespace

std::string choose_run_id(const std::filesystem::path& attempt_folder, const json::Value& own,
                          bool continues_log) {
  try {
    const auto earlier = last_with_run_id(attempt_folder);
    if (earlier && (continues_log || is_another_try(*earlier, own)))
      return earlier->content.at("run_id").get<std::string>();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its readers name the damage
  }
  return new_run_id();
}

}  // namespace xlaunch::detail
