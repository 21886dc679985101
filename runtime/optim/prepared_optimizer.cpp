#include "runtime/optim/prepared_optimizer.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/Type.h>

#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/device.h"
#include "runtime/optim/clipping.h"
#include "runtime/parallel/aliases.h"
#include "runtime/torch_compat/dispatch_hook.h"
#include "runtime/torch_compat/optimizer_state.h"
#include "runtime/torch_compat/optimizer_step.h"

namespace xlaunch::detail {
namespace {

std::size_t count_tensors(const torch::optim::Optimizer& optimizer) {
  std::size_t count = 0;
  for (const auto& group : optimizer.param_groups()) count += group.params().size();
  return count;
}

void require_positive(const char* what, double limit) {
  if (limit > 0) return;
  throw std::invalid_argument(concat(what, " takes a limit above 0, not ", limit));
}

/// Our own operators on the gradients are neither recorded nor watched.
struct OwnOperators {
  at::NoGradGuard no_grad;
  c10::impl::ExcludeDispatchKeyGuard unwatched{kWatchKey};
};

/// `scale` is the loss scale at which an update overflowed, or 0.
bool has_overflowed(const DeferredNumber& scale) {
  if (scale.read() != LossScaler::kSmallestScale) return scale.read() != 0;
  throw std::runtime_error(
      "the gradients are NaN or infinite even at the smallest fp16 loss scale; try --precision "
      "bf16, or a lower learning rate");
}

}  // namespace

Updater::Updater(std::shared_ptr<Job> shared_job, torch::optim::Optimizer& optimizer)
    : job(std::move(shared_job)),
      stock(optimizer),
      is_fused(has_fused_kernel(optimizer)),
      given_rates(learning_rates(optimizer)),
      number_(job->engine.drift.add_optimizer()),
      max_norm_(job->settings.number("training.max_grad_norm")),
      max_value_(job->settings.number("training.max_grad_value")),
      tensors_held_(count_tensors(optimizer)) {
  accumulation.watcher = stock_use_;
  claim_parameters();
  if (job->engine.registry.layout.sharded != Sharded::kNothing) {
    hand_over_pieces();
  } else {
    follow_replaced_state();  // which may be from before the model moved
  }
  job->engine.registry.open(accumulation);
  vouch_for_state();
}

Updater::~Updater() {
  try {
    if (std::uncaught_exceptions() == 0) settle();  // a failing run's GPU may never answer
  } catch (const std::exception& error) {
    std::cerr << concat("xlaunch: ", error.what(), '\n');
  }
  job->engine.registry.close(accumulation);
}

void Updater::claim_parameters() {
  Registry& registry = job->engine.registry;
  NamedTensors loose;  // a learned temperature, say, that is in no model
  std::size_t position = 0;
  for (const auto& group : stock.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      if (registry.find(tensor) == nullptr) {
        move_in_place(tensor, job->device);
        loose.emplace_back(concat("optimizer tensor ", position), tensor);
      }
      ++position;
    }
  }
  if (job->world->agree("the preparing of an optimizer", {static_cast<double>(loose.size())})
          .max(0) > 0) {
    registry.add(loose, {}, {{}, job->settings}, /*is_model=*/false);
  }
  std::vector<std::string> lines;
  std::vector<at::Tensor> held;
  std::vector<bool> is_claimed(registry.parameters().size());
  for (const auto& group : stock.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      Parameter* parameter = registry.find(tensor);
      lines.push_back(quote(parameter->name));
      if (!is_claimed[parameter->number]) accumulation.parameters.push_back(parameter);
      held.push_back(tensor);
      if (is_claimed[parameter->number]) {
        job->warn_once(concat(quote(parameter->name),
                              " is in an optimizer's list twice, so each update steps it twice; "
                              "list a tied weight once"));
      }
      is_claimed[parameter->number] = true;
    }
  }
  // libtorch updates shared memory once for each tensor, and a fused kernel would race with itself.
  if (!find_overlaps(held).empty()) is_fused = false;
  job->world->require_same("optimizers", lines);
}

void Updater::hand_over_pieces() {
  const std::string sharding = job->settings.text("training.sharding");
  const std::string type = c10::demangle(typeid(stock).name());
  if (dynamic_cast<const Elementwise*>(&stock) == nullptr && !is_stock_elementwise(stock)) {
    throw UsageError(concat(type, " cannot be sharded by ", sharding,
                            ", as its update is not known to be element-wise; use --sharding ddp, "
                            "or derive it from xlaunch::Elementwise too if it is"));
  }
  for (auto& group : stock.param_groups()) {
    for (at::Tensor& tensor : group.params()) tensor = job->engine.registry.find(tensor)->piece;
  }
  if (!restart_state(stock)) {
    throw UsageError(concat("this ", type, " already has state, which ", sharding,
                            " cannot split; prepare it before its first step"));
  }
}

bool Updater::watches_state() const {
  return job->engine.registry.layout.sharded != Sharded::kNothing || !job->device.is_cpu();
}

void Updater::vouch_for_state() {
  stock_use_->forget_state();
  if (!watches_state()) return;
  if (job->engine.registry.layout.sharded != Sharded::kNothing) refuse_archiving(stock);
  own_states_.clear();
  for (const auto& [key, state] : stock.state()) own_states_.insert(state.get());
}

void Updater::follow_replaced_state() {
  const auto is_own = [this](const auto& entry) {
    return own_states_.contains(entry.second.get());
  };
  if (!watches_state() || std::ranges::all_of(stock.state(), is_own)) return;
  if (job->engine.registry.layout.sharded != Sharded::kNothing) {
    throw std::logic_error(
        "the state of a sharded optimizer was replaced, as torch::load does; it differs by rank, "
        "so use runtime.checkpoints()");
  }
  move_state(stock, job->device);
}

void Updater::complete_gradients() {
  accumulation.notice_edits();
  job->engine.synchronize();
}

void Updater::begin_clipping(std::string_view call) {
  complete_gradients();
  if (job->engine.registry.layout.sharded != Sharded::kNothing && !is_stepping)
    job->engine.drift.exchange(concat(call, ", before optimizer.step()"));
}

Scope Updater::stepping() {
  is_stepping = true;
  return Scope([this] { is_stepping = false; });
}

void Updater::refuse_changed_parameters() {
  for (Parameter* parameter : accumulation.parameters) {
    if (!parameter->has_reduced) continue;
    refuse_new_tie(*parameter);
    expire_old_views(*parameter);
    if (!parameter->was_resized) continue;
    if (const at::Tensor state = misfit_state(stock, parameter->piece); state.defined()) {
      throw std::logic_error(concat(
          "the parameter ", quote(parameter->name), " is now ", parameter->type,
          parameter->tensor.sizes(), ", but the optimizer's state for it is ", state.scalar_type(),
          state.sizes(), "; change or erase that too, or prepare a new optimizer"));
    }
    parameter->was_resized = false;
  }
}

void Updater::begin_update() {
  job->engine.drift.before_update(number_, updates + 1, learning_rates(stock));
}

std::string Updater::needs_own_step() const {
  const Layout& layout = job->engine.registry.layout;
  const bool shares_weights =
      layout.sharded == Sharded::kOptimizerState || layout.sharded == Sharded::kGradients;
  if (shares_weights && layout.shards->size() > 1) return "the other ranks' parts of the weights";
  if (job->accumulation_steps > 1) return "accumulation";
  if (job->scaler.is_on()) return "the check for fp16 overflow";
  if (max_norm_ > 0 || max_value_ > 0) return "the clipping that the settings ask for";
  return advance_schedule ? "the schedule" : "";
}

void Updater::restart_from_set_rates() {
  const auto rates = learning_rates(stock);
  for (std::size_t group = 0; group < std::min(rates.size(), scheduled_rates.size()); ++group) {
    const bool is_as_loaded = group < loaded_rates.size() && rates[group] == loaded_rates[group];
    if (rates[group] != scheduled_rates[group] && !is_as_loaded)
      base_rates.at(group) = scheduled_rates[group] = rates[group];
  }
}

void Updater::scale_rates(double factor) {
  loaded_rates.clear();
  auto& groups = stock.param_groups();
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const double rate = groups[group].options().get_lr();
    if (group >= base_rates.size()) base_rates.push_back(rate);
    if (group >= scheduled_rates.size()) scheduled_rates.push_back(rate);
    double& scheduled = scheduled_rates[group];
    if (rate != scheduled)
      base_rates[group] = scheduled == 0 ? rate : base_rates[group] * (rate / scheduled);
    scheduled = base_rates[group] * factor;
    groups[group].options().set_lr(scheduled);
    scheduled = groups[group].options().get_lr();  // which options of the user's may have rounded
  }
}

void Updater::look_for_overflow(const at::Tensor& norm) {
  if (!job->scaler.is_on() || overflow_.defined()) return;
  const at::Tensor known =
      norm.defined() ? norm : gradient_norm(accumulation, job->engine.registry.layout, job->device);
  overflow_ = known.isfinite().logical_not().to(at::kFloat);
}

at::Tensor Updater::clip_norm(double max_norm) {
  require_positive("clip_grad_norm", max_norm);
  if (!job->is_due(accumulation)) return {};
  const OwnOperators own;
  begin_clipping("optimizer.clip_grad_norm()");
  const at::Tensor norm = gradient_norm(accumulation, job->engine.registry.layout, job->device);
  look_for_overflow(norm);
  scale_to_norm(accumulation, norm, max_norm);
  return norm.to(at::kFloat);
}

void Updater::clip_value(double max_value) {
  require_positive("clip_grad_value", max_value);
  if (!job->is_due(accumulation)) return;
  const OwnOperators own;
  begin_clipping("optimizer.clip_grad_value()");
  look_for_overflow();
  clamp_gradients(accumulation, max_value);
}

void Updater::clip_by_settings() {
  if (max_value_ > 0) clip_value(max_value_);
  if (max_norm_ > 0) clip_norm(max_norm_);
}

void Updater::step() {
  if (count_tensors(stock) != tensors_held_) {
    throw std::logic_error(
        "parameters were added to an optimizer after it was prepared; give it all of them first, "
        "and keep frozen those that are to wait");
  }
  const bool due = job->is_due(accumulation);
  if (due) update();
  accumulation.note_step(due);
}

void Updater::update() {
  const OwnOperators own;
  settle();
  job->engine.registry.adopt_replaced();
  job->engine.registry.gatherer.require_sharded("optimizer.step()");
  follow_replaced_state();
  complete_gradients();
  begin_update();
  const Scope in_step = stepping();
  refuse_changed_parameters();
  clip_by_settings();
  look_for_overflow();
  if (overflow_.defined()) {
    step_unless(std::exchange(overflow_, at::Tensor()));
  } else {
    step_stock();
  }
  vouch_for_state();
  share_new_weights();
  job->engine.drift.note_updated(accumulation);
  ++updates;
  job->note_update(accumulation);
}

void Updater::step_stock() {
  if (is_fused) {
    fused_step(stock, {});
  } else {
    stock.step();
  }
  count_applied_update();
}

void Updater::step_unless(const at::Tensor& overflow) {
  const DeferredNumber scale(overflow * job->scaler.scale());
  job->scaler.note_update(overflow);
  job->world->mark_device_progress();
  // Only a fused kernel can decide on the device. A scheduler's step cannot be taken back, nor put
  // off, as the scheduler may be gone by then.
  if (overflow.is_cpu() || !is_fused || scheduler != nullptr) {
    if (!has_overflowed(scale)) step_stock();
    return;
  }
  auto undo = fused_step(stock, overflow);
  auto before = learning_rates(stock);
  count_applied_update();
  unsettled_ = [this, scale, undo = std::move(undo), before = std::move(before),
                after = learning_rates(stock)] {
    if (!has_overflowed(scale)) return;
    undo();
    --applied_updates;
    auto rates = learning_rates(stock);
    for (std::size_t group = 0; group < std::min(rates.size(), after.size()); ++group) {
      if (rates[group] != after[group]) continue;  // the program has set it
      rates[group] = before[group];
      if (group < scheduled_rates.size()) scheduled_rates[group] = before[group];
    }
    set_learning_rates(stock, rates);
  };
}

void Updater::settle() {
  if (unsettled_) std::exchange(unsettled_, nullptr)();
}

at::Tensor Updater::step(const std::function<at::Tensor()>& closure) {
  if (job->accumulation_steps > 1 || job->scaler.is_on() ||
      job->engine.registry.layout.sharded != Sharded::kNothing) {
    throw UsageError("step(closure) cannot be used with accumulation, fp16 or sharding");
  }
  follow_replaced_state();
  begin_update();
  const Scope in_step = stepping();
  at::Tensor loss = stock.step([&] {
    accumulation.clear();
    const at::Tensor own = closure().detach();
    clip_by_settings();
    // A line search must see the same loss on every rank.
    at::Tensor mean = job->share() > 0 ? own.mul(job->share()) : own.new_zeros(own.sizes());
    job->world->channel_for(mean).all_reduce(mean).wait();
    return mean;
  });
  vouch_for_state();
  job->engine.drift.note_updated(accumulation);
  count_applied_update();
  ++updates;
  job->note_update(accumulation);
  accumulation.note_step(true);
  return loss;
}

void Updater::share_new_weights() const {
  if (job->engine.registry.layout.sharded == Sharded::kNothing) return;
  const Bucket* last = nullptr;
  for (const Parameter* parameter : job->engine.registry.parameters()) {
    if (parameter->accumulation != &accumulation || !parameter->has_reduced ||
        parameter->bucket == last)
      continue;
    last = parameter->bucket;
    last->share_shard();
  }
}

void Updater::count_applied_update() {
  ++applied_updates;
  if (advance_schedule) advance_schedule();
}

void Updater::restore_scheduler() {
  if (scheduler == nullptr || !saved_scheduler_steps) return;
  steps_of(*scheduler) = *saved_scheduler_steps;
  saved_scheduler_steps.reset();
}

void Updater::zero_grad() {
  if (accumulation.steps == 0) {
    accumulation.clear();
    overflow_.reset();
  } else if (accumulation.was_reached) {
    throw std::logic_error(
        "zero_grad() cannot take another loss's gradients back out of an update that is being "
        "accumulated; call optimizer.backward(loss), which reaches that optimizer's parameters "
        "only");
  }
}

}  // namespace xlaunch::detail
