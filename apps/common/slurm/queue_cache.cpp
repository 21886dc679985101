#include "apps/common/slurm/queue_cache.h"

#include <stdexcept>

#include "lib/contract/record/attempt_files.h"

namespace xlaunch::slurm {

std::optional<bool> QueueCache::find(const std::string& task, double submitted) {
  const double interval = queue_.contains(task) || covers(submitted) ? 30 : 1;
  if (unix_time() > time_ + interval) {
    try {
      queue_ = read_queue(current_environment());
      is_answered_ = true;
    } catch (const std::runtime_error&) {
      is_answered_ = false;
    }
    time_ = unix_time();
  }
  const auto found = queue_.find(task);
  return found == queue_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace xlaunch::slurm
