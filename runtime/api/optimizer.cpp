#include "xlaunch/optimizer.h"

#include "runtime/api/job.h"

#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <cmath>
#include "lib/base/text.h"

namespace xlaunch {

using detail::TrainingStep;

double detail::as_number(const at::Tensor& value) {
  if (value.defined() && value.numel() == 1) return value.item<double>();
  throw std::invalid_argument("a count or a metric must be one number; take the sum or the mean");
}

Optimizer::Optimizer(const std::shared_ptr<detail::Job>& job, torch::optim::Optimizer& optimizer)
    : job_(job), state_(&job->step.add_optimizer(optimizer), [job](detail::UpdateState* state) {
        job->step.remove_optimizer(*state);
      }) {}

void Optimizer::backward(const at::Tensor& loss, const BackwardOptions& options) const {
  job_->step.backward(loss, options, state_.get());
}

void Optimizer::step() const { job_->step.step(*state_); }
at::Tensor Optimizer::step(const std::function<at::Tensor()>& closure) const {
  return job_->step.step(*state_, closure);
}
void Optimizer::zero_grad() const { TrainingStep::zero_grad(*state_); }
at::Tensor Optimizer::clip_grad_norm(double max_norm) const {
  return job_->step.clip_norm(*state_, max_norm);
}
void Optimizer::clip_grad_value(double max_value) const {
  job_->step.clip_value(*state_, max_value);
}

void Optimizer::set_schedule(Schedule schedule) const {
  TrainingStep::resolve_overflow(*state_);
  state_->optimizer.rates.set_schedule(std::move(schedule), state_->applied_updates);
}

void Optimizer::set_schedule(torch::optim::LRScheduler& scheduler) const {
  TrainingStep::resolve_overflow(*state_);
  state_->optimizer.rates.set_scheduler(scheduler);
}

bool Optimizer::update_is_due() const { return job_->step.is_due(state_->accumulation); }
std::int64_t Optimizer::updates() const { return state_->updates; }

std::int64_t Optimizer::skipped_updates() const {
  TrainingStep::resolve_overflow(*state_);
  return state_->updates - state_->applied_updates;
}

double Optimizer::learning_rate(std::size_t group) const {
  return (*this)->param_groups().at(group).options().get_lr();
}

bool Optimizer::is_fused() const { return state_->optimizer.is_fused; }

torch::optim::Optimizer* Optimizer::operator->() const {
  TrainingStep::resolve_overflow(*state_);
  return &state_->optimizer.stock;
}

PlateauScheduler::PlateauScheduler(std::shared_ptr<detail::Job> job,
                                   torch::optim::ReduceLROnPlateauScheduler& scheduler)
    : job_(std::move(job)), scheduler_(&scheduler) {
  job_->step.plateau_schedulers.insert(&scheduler);
}

double PlateauScheduler::step_with(double metric, double count) const {
  if (!std::isfinite(count) || count < 0)
    throw std::invalid_argument(concat("a metric's count must be from 0 up, not ", count));
  enum Field : std::uint8_t { kMetric, kWeighted, kWeight };
  const detail::RankValues gathered = job_->world->agree(
      "the step of a plateau scheduler", {metric, count > 0 ? metric * count : 0, count});
  if (gathered.sum(kWeight) == 0)
    throw std::invalid_argument("a plateau scheduler was given a count of 0 on every rank");
  // A metric that is global already stays exactly as it is.
  const double mean =
      gathered.same(kMetric) ? metric : gathered.sum(kWeighted) / gathered.sum(kWeight);
  scheduler_->step(static_cast<float>(mean));
  return mean;
}

}  // namespace xlaunch
