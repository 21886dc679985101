#include "runtime/data/loader_state.h"

#include <ATen/core/grad_mode.h>

#include "runtime/comm/phase.h"

namespace xlaunch::detail {

void LoaderState::set_epoch(std::int64_t new_epoch) {
  epoch = new_epoch;
  source->start(epoch);
}

bool LoaderState::is_filler() const {
  (void)tracker_->acknowledge_filler();
  return present_ && present_->info.samples == 0;
}

std::any* LoaderState::advance() {
  const PhaseScope reading(Phase::kData);
  tracker_->leave(this, !at::GradMode::is_enabled());
  present_.reset();
  const auto start = std::chrono::steady_clock::now();
  present_ = source->next();
  waited += std::chrono::steady_clock::now() - start;
  if (!present_) {
    set_epoch(epoch + 1);
    return nullptr;
  }
  for (Pending& upload : present_->uploads) upload.wait();
  tracker_->enter(this, present_->info, at::GradMode::is_enabled(), present_->input);
  return &present_->batch;
}

std::any& LoaderState::advance_across_epochs() {
  std::any* batch = advance();
  if (batch == nullptr) batch = advance();
  if (batch == nullptr)
    throw std::runtime_error("the stream has ended on every rank, and did not start again");
  if (source->is_used_up()) set_epoch(epoch + 1);
  return *batch;
}

void LoaderState::leave_loop() {
  tracker_->end_loop(this);
  if (source->is_used_up()) set_epoch(epoch + 1);  // after a break at the last batch
}

}  // namespace xlaunch::detail
