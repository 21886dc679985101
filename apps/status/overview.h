#pragma once

#include <map>

#include "apps/common/slurm/queue_cache.h"
#include "apps/status/run_status.h"

namespace xlaunch::status {

struct Run {
  std::filesystem::path folder;
  std::string name;  // among the others
  RunStatus status;
  const LogSummary* log;
  std::vector<Metric> metrics;  // the chosen ones

  /// Null if it has no such metric.
  [[nodiscard]] const Series* series(std::string_view metric) const;
};

/// The runs of the folders at one moment.
struct Overview {
  double time = 0;
  bool is_one_run = false;  // and not a sweep with one
  std::vector<Run> runs;
  std::vector<std::string> metric_names;         // the chosen ones of all runs, a sweep's own first
  std::vector<std::filesystem::path> not_found;  // the folders with no run

  /// Running if any run is or waits; then failed, and then stopped, if any is.
  [[nodiscard]] RunState state() const;
};

/// For a folder of `not_found`.
std::string why_no_run(const std::filesystem::path& folder);

/// Keeps what it has read, so that looking again costs only what is new.
class Observer {
 public:
  /// `patterns` choose metrics, as a shell's do files; none chooses all.
  Observer(std::vector<std::filesystem::path> folders, std::vector<std::string> patterns,
           std::size_t most_buckets)
      : folders_(std::move(folders)), patterns_(std::move(patterns)), most_buckets_(most_buckets) {}

  /// The result lasts until the next call. Throws UsageError.
  Overview look();

  /// Throws UsageError for a pattern that chooses nothing in the logs as they were last read.
  void check_patterns() const;

 private:
  Run read_run(const std::filesystem::path& folder, bool is_in_grid, bool is_alone);

  std::vector<std::filesystem::path> folders_;
  std::vector<std::string> patterns_;
  std::size_t most_buckets_;
  std::map<std::filesystem::path, LogSummary> logs_;
  slurm::QueueCache queue_;
};

}  // namespace xlaunch::status
