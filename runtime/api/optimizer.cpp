#include "xlaunch/optimizer.h"

#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include "runtime/optim/prepared_optimizer.h"

namespace xlaunch {

double detail::as_number(const at::Tensor& value) {
  if (value.defined() && value.numel() == 1) return value.item<double>();
  throw std::invalid_argument("a count or a metric must be one number; take the sum or the mean");
}

Optimizer::Optimizer(const std::shared_ptr<detail::Job>& job, torch::optim::Optimizer& optimizer)
    : updater_(std::make_shared<detail::Updater>(job, optimizer)) {}

void Optimizer::backward(const at::Tensor& loss, const BackwardOptions& options) const {
  updater_->job->backward(loss, options, &updater_->accumulation);
}

void Optimizer::step() const { updater_->step(); }
at::Tensor Optimizer::step(const std::function<at::Tensor()>& closure) const {
  return updater_->step(closure);
}
void Optimizer::zero_grad() const { updater_->zero_grad(); }
at::Tensor Optimizer::clip_grad_norm(double max_norm) const {
  return updater_->clip_norm(max_norm);
}
void Optimizer::clip_grad_value(double max_value) const { updater_->clip_value(max_value); }

void Optimizer::set_schedule(Schedule schedule) const {
  updater_->settle();
  updater_->scheduler = nullptr;
  updater_->advance_schedule = [&updater = *updater_, schedule = std::move(schedule)] {
    updater.scale_rates(schedule(updater.applied_updates));
  };
  updater_->restart_from_set_rates();
  updater_->advance_schedule();
}

void Optimizer::set_schedule(torch::optim::LRScheduler& scheduler) const {
  updater_->settle();
  updater_->scheduler = &scheduler;
  updater_->restore_scheduler();
  updater_->advance_schedule = [&scheduler] { scheduler.step(); };
}

bool Optimizer::update_is_due() const { return updater_->job->is_due(updater_->accumulation); }
std::int64_t Optimizer::updates() const { return updater_->updates; }

std::int64_t Optimizer::skipped_updates() const {
  updater_->settle();
  return updater_->updates - updater_->applied_updates;
}

double Optimizer::learning_rate(std::size_t group) const {
  updater_->settle();
  return updater_->stock.param_groups().at(group).options().get_lr();
}

bool Optimizer::is_fused() const { return updater_->is_fused; }

torch::optim::Optimizer* Optimizer::operator->() const {
  updater_->settle();
  return &updater_->stock;
}

}  // namespace xlaunch
