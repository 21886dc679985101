#pragma once

#include "runtime/api/job.h"
#include "runtime/data/source.h"

namespace xlaunch::detail {

/// A loader's position, and the batch that it has lent out.
class LoaderState {
 public:
  LoaderState(std::shared_ptr<Job> shared_job, std::unique_ptr<Source> batches)
      : job(std::move(shared_job)), source(std::move(batches)) {}
  LoaderState(const LoaderState&) = delete;
  LoaderState& operator=(const LoaderState&) = delete;
  ~LoaderState() { job->batch_tracker->forget(this); }

  std::shared_ptr<Job> job;
  std::unique_ptr<Source> source;
  std::optional<DeviceBatch> present;
  std::int64_t epoch = 0;
  std::chrono::duration<double> waited{0};
};

}  // namespace xlaunch::detail
