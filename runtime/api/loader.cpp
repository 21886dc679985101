#include "xlaunch/loader.h"

#include <ATen/core/grad_mode.h>

#include "lib/base/text.h"
#include "runtime/data/loader_state.h"

namespace xlaunch {

LoaderBase::LoaderBase(const std::shared_ptr<detail::Job>& job, detail::SizedData data,
                       const LoaderOptions& options)
    : feed_(std::make_shared<detail::LoaderState>(job,
                                                  open_dataset(*job, std::move(data), options))) {}

LoaderBase::LoaderBase(const std::shared_ptr<detail::Job>& job, detail::StreamedData data)
    : feed_(std::make_shared<detail::LoaderState>(job, open_stream(*job, std::move(data)))) {}

std::int64_t LoaderBase::epoch() const { return feed_->epoch; }

void LoaderBase::set_epoch(std::int64_t epoch) const {
  if (epoch < 0) throw std::invalid_argument(concat("epochs count from 0, so there is no ", epoch));
  feed_->epoch = epoch;
  feed_->source->start(epoch);
}

std::int64_t LoaderBase::updates_per_epoch() const {
  if (const auto updates = feed_->source->updates_per_epoch()) return *updates;
  throw std::logic_error("a stream's length is unknown");
}

bool LoaderBase::is_filler() const {
  (void)feed_->job->batch_tracker->acknowledge_filler();
  return feed_->present && feed_->present->info.samples == 0;
}

std::any* LoaderBase::advance() const {
  feed_->job->part_random_streams();
  feed_->job->batch_tracker->leave(feed_.get(), !at::GradMode::is_enabled());
  auto& present = feed_->present;
  present.reset();
  const auto start = std::chrono::steady_clock::now();
  present = feed_->source->next();
  feed_->waited += std::chrono::steady_clock::now() - start;
  if (!present) {
    set_epoch(feed_->epoch + 1);
    return nullptr;
  }
  present->upload.join();
  feed_->job->batch_tracker->enter(feed_.get(), present->info, at::GradMode::is_enabled(),
                                   present->input);
  return &present->batch;
}

std::any& LoaderBase::advance_across_epochs() const {
  std::any* batch = advance();
  if (batch == nullptr) batch = advance();
  if (batch == nullptr)
    throw std::runtime_error("the stream has ended on every rank, and did not start again");
  if (feed_->source->is_used_up()) set_epoch(feed_->epoch + 1);
  return *batch;
}

void LoaderBase::end_batch() const { feed_->job->batch_tracker->leave(feed_.get()); }

double LoaderBase::seconds_waited() const { return feed_->waited.count(); }

void LoaderBase::leave_loop() const {
  feed_->job->batch_tracker->end_loop(feed_.get());
  if (feed_->source->is_used_up()) set_epoch(feed_->epoch + 1);  // after a break at the last batch
}

}  // namespace xlaunch
