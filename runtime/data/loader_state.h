#pragma once

#include "runtime/data/source.h"

namespace xlaunch::detail {

/// The state behind xlaunch::Loader, which documents these calls: its position, and its batch.
class LoaderState {
 public:
  LoaderState(std::shared_ptr<BatchTracker> tracker, std::unique_ptr<Source> batches)
      : source(std::move(batches)), tracker_(std::move(tracker)) {}
  LoaderState(const LoaderState&) = delete;
  LoaderState& operator=(const LoaderState&) = delete;
  ~LoaderState() { tracker_->forget(this); }

  void set_epoch(std::int64_t new_epoch);
  [[nodiscard]] bool is_filler() const;
  std::any* advance();
  std::any& advance_across_epochs();
  void leave_loop();

  std::unique_ptr<Source> source;
  std::int64_t epoch = 0;
  std::chrono::duration<double> waited{0};

 private:
  std::shared_ptr<BatchTracker> tracker_;
  std::optional<DeviceBatch> present_;
};

}  // namespace xlaunch::detail
