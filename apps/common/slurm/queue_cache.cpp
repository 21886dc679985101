#include "apps/common/slurm/queue_cache.h"

#include <stdexcept>

#include "lib/contract/record/attempt_files.h"

namespace xlaunch::slurm {

std::optional<bool> QueueCache::find(const std::string& task, double submitted) {
  constexpr Seconds kLongestWait{5};
  const double seconds_between = queue_.contains(task) || covers(submitted) ? 30 : 1;
  if (unix_time() > time_ + seconds_between) {
    try {
      queue_ = read_queue(current_environment(), from_now(kLongestWait));
      problem_.clear();
    } catch (const std::runtime_error& error) {
      problem_ = error.what();
    }
    time_ = unix_time();
  }
  const auto found = queue_.find(task);
  return found == queue_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace xlaunch::slurm
