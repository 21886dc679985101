#pragma once

#include <cstdint>
#include <filesystem>

namespace xlaunch {

struct OomKills {
  std::int64_t count = 0;
  bool is_under_limit = false;  // counted in a cgroup that has a memory limit
};

/// Counts the processes that the kernel's out-of-memory killer ends from now on: those of our
/// cgroup, or of the whole machine where the cgroup keeps no count.
class OomCounter {
 public:
  /// `root` is the folder that holds proc/ and sys/.
  explicit OomCounter(const std::filesystem::path& root = "/");

  [[nodiscard]] OomKills kills_so_far() const;

 private:
  std::filesystem::path counter_;
  std::int64_t count_at_start_ = 0;
  bool is_under_limit_ = false;
};

}  // namespace xlaunch
