#include "apps/launch/supervise/oom_kills.h"

#include <fstream>
#include <optional>

#include "apps/common/hardware/hardware.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

// All three files are lines of a name and a number.
std::optional<std::int64_t> read_count(const fs::path& path) {
  std::ifstream file(path);
  std::int64_t count = 0;
  for (std::string name; file >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return std::nullopt;
}

bool has_limit(const fs::path& folder, bool is_v1) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 62U;  // v1 writes no limit as nearly 2^63
  std::int64_t bytes = 0;                                 // and v2 as "max"
  std::ifstream(folder / (is_v1 ? "memory.limit_in_bytes" : "memory.max")) >> bytes;
  return bytes > 0 && bytes < kHuge;
}

}  // namespace

OomCounter::OomCounter(const fs::path& root) {
  const Cgroups cgroups = find_cgroups("memory", root);
  // The innermost count includes the fewest other jobs; a limit may be set at any level.
  for (const fs::path& folder : cgroups.folders) {
    is_under_limit_ = is_under_limit_ || has_limit(folder, cgroups.is_v1);
    const fs::path file = folder / (cgroups.is_v1 ? "memory.oom_control" : "memory.events");
    if (const auto count = read_count(file)) {
      counter_ = file;
      count_at_start_ = *count;
    }
  }
  if (!counter_.empty()) return;
  counter_ = root / "proc/vmstat";
  count_at_start_ = read_count(counter_).value_or(0);
  is_under_limit_ = false;
}

OomKills OomCounter::kills_so_far() const {
  return {read_count(counter_).value_or(count_at_start_) - count_at_start_, is_under_limit_};
}

}  // namespace xlaunch
