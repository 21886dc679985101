#include "xlaunch/loader.h"

#include "lib/base/text.h"
#include "runtime/api/job.h"
#include "runtime/data/loader_state.h"

namespace xlaunch {
namespace {

void before_batch(detail::Job& job, const detail::LoaderState& loader) {
  detail::RandomStreams& random = job.step.random;
  if (job.step.count() == 0 && random.rank == 0 && loader.source->order().is_shuffled &&
      detail::has_other_seed(random.seed)) {
    job.log.warn_once(
        concat("torch::manual_seed does not reach the shuffle, which follows the job's seed, ",
               random.seed, "; in its place, give --seed or XLAUNCH_SEED, which seeds both"));
  }
  random.split_by_rank();
  job.step.profiler.note_training();
}

}  // namespace

LoaderBase::LoaderBase(const std::shared_ptr<detail::Job>& job, detail::SizedData data,
                       const LoaderOptions& options)
    : job_(job),
      state_(std::make_shared<detail::LoaderState>(
          job->batches, open_dataset(job->world, job->step.accumulation_steps,
                                     job->step.random.seed, std::move(data), options))) {}

LoaderBase::LoaderBase(const std::shared_ptr<detail::Job>& job, detail::StreamedData data)
    : job_(job),
      state_(std::make_shared<detail::LoaderState>(
          job->batches, open_stream(job->world, job->step.accumulation_steps, std::move(data)))) {}

std::int64_t LoaderBase::epoch() const { return state_->epoch; }

void LoaderBase::set_epoch(std::int64_t epoch) const {
  if (epoch < 0) throw std::invalid_argument(concat("epochs count from 0, so there is no ", epoch));
  state_->set_epoch(epoch);
}

std::int64_t LoaderBase::updates_per_epoch() const {
  if (const auto updates = state_->source->updates_per_epoch()) return *updates;
  throw std::logic_error("a stream's length is unknown");
}

std::any* LoaderBase::advance() const {
  before_batch(*job_, *state_);
  return state_->advance();
}

std::any& LoaderBase::advance_across_epochs() const {
  before_batch(*job_, *state_);
  return state_->advance_across_epochs();
}

bool LoaderBase::is_filler() const { return state_->is_filler(); }
void LoaderBase::end_batch() const { job_->batches->leave(state_.get()); }
double LoaderBase::seconds_waited() const { return state_->waited.count(); }
void LoaderBase::leave_loop() const { state_->leave_loop(); }

}  // namespace xlaunch
