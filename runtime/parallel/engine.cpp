#include "runtime/parallel/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "lib/base/text.h"
#include "runtime/parallel/bucket_gradients.h"
#include "runtime/torch_compat/autograd_graph.h"

namespace xlaunch::detail {
namespace {

// The numbers that each rank sends before a pass. Two for each accumulation follow them.
enum Field : std::uint8_t {
  kFingerprint = Engine::kPiggyback + 1,
  kWeight,
  kCount,
  kHadFiller,
  kResizedBuffers,
  kDrift
};
constexpr std::size_t kAccumulations = kDrift + std::tuple_size_v<DriftCheck::Summary>;

}  // namespace

Engine::Engine(Layout layout, bool checks_drift)
    : registry(std::move(layout), [this](Parameter& parameter) { take_gradient(parameter); }),
      drift(registry, checks_drift) {}

void Engine::backward(const BackwardRequest& request) {
  if (pass_ != nullptr) throw std::logic_error("backward cannot be called during a backward pass");
  Pass pass{.request = request};
  make_plan(pass);
  begin_accumulating(pass);
  for (const auto& set : registry.sets()) {
    for (const auto& bucket : set->buckets) bucket->follow_resized();
  }
  drift.note_unprepared_leaves(pass.plan.unprepared_leaves);
  had_filler_ = had_filler_ || request.is_filler;
  const auto set_grad = c10::make_scope_exit([this] {
    pass_ = nullptr;
    for (Parameter* parameter : registry.parameters()) {
      parameter->is_awaited = false;
      parameter->is_incoming = false;
      parameter->bucket->gradients().set_grad(*parameter);
    }
  });
  for (Parameter* parameter : registry.parameters())
    parameter->bucket->gradients().unset_grad(*parameter);

  std::optional<RankValues> gathered;
  if (request.closes_update || registry.layout.sharded >= Sharded::kGradients)
    gathered = exchange_plans(pass);
  if (gathered && request.after_exchange) request.after_exchange(*gathered);
  has_unreduced_ = !gathered;
  run_autograd(pass);
  if (!gathered) return;

  while (pass.started < pass.plan.buckets_to_reduce.size()) start_next(pass);
  for (const auto& pending : pass.plan.buckets_to_reduce)
    pending.bucket->gradients().finish_reduction();
  if (request.closes_update) share_buffers(*gathered);
  drift.after_backward(*gathered, kDrift, request.closes_update);
}

void Engine::share_buffers(const RankValues& gathered) {
  // From the first rank that had samples in every micro-batch.
  int root = 0;
  while (root < registry.layout.world->size() && gathered.at(root, kHadFiller) > 0) ++root;
  had_filler_ = false;
  for (const auto& set : registry.sets()) {
    if (gathered.max(kResizedBuffers) > 0) set->compare_buffer_shapes();
    if (set->options.broadcast_buffers)
      set->broadcast_buffers(root % registry.layout.world->size());
  }
}

void Engine::synchronize() {
  if (has_unreduced_) backward({});
}

void Engine::make_plan(Pass& pass) {
  const BackwardRequest& request = pass.request;
  if (!request.loss.defined()) return;
  // With several models or optimizers, only the graph says whose loss this is.
  const bool may_reuse = registry.sets().size() == 1 && registry.optimizers() <= 1 &&
                         registry.sets().front()->options.static_graph;
  pass.is_static = may_reuse && static_plan_ && static_version_ == registry.version();
  if (pass.is_static) {
    pass.plan = *static_plan_;
    return;
  }
  pass.plan = BackwardPlan::of(request.loss, registry, request.only);
  if (request.has_weight()) check_use(pass.plan, registry, request.only);
  if (may_reuse && request.has_weight()) {
    static_plan_ = pass.plan;
    static_plan_->unprepared_leaves.clear();  // which may be this batch
    static_version_ = registry.version();
  }
}

void Engine::begin_accumulating(const Pass& pass) const {
  const BackwardRequest& request = pass.request;
  for (AccumulationState* accumulation : registry.accumulations()) {
    accumulation->notice_edits();
    if (!request.loss.defined() || (request.only != nullptr && request.only != accumulation))
      continue;
    const bool reaches = std::ranges::any_of(pass.plan.used, [&](const Parameter* parameter) {
      return parameter->accumulation == accumulation;
    });
    const bool has_optimizer = accumulation != registry.accumulations().front();
    if (reaches && has_optimizer && accumulation->is_counted == !request.count) {
      throw std::invalid_argument(
          "one update cannot mix losses with and without a count; give every loss a count, or "
          "add the losses up and call backward once");
    }
    accumulation->note_backward(request.count, reaches,
                                request.only != nullptr || registry.optimizers() <= 1);
  }
}

RankValues Engine::exchange_plans(Pass& pass) {
  const BackwardRequest& request = pass.request;
  for (Parameter* parameter : pass.plan.used) parameter->is_incoming = true;
  const bool holds_more = std::ranges::any_of(
      registry.parameters(),
      [](const Parameter* parameter) { return parameter->has_local && !parameter->is_incoming; });
  std::vector<double> numbers(kAccumulations);
  numbers[kPiggyback] = request.piggyback;
  numbers[kFingerprint] = holds_more ? -1 : static_cast<double>(pass.plan.fingerprint);
  numbers[kWeight] = request.has_weight() ? 1 : 0;
  numbers[kCount] = request.count.value_or(0);
  numbers[kHadFiller] = had_filler_ ? 1 : 0;
  numbers[kResizedBuffers] =
      std::ranges::any_of(registry.sets(), &ParameterSet::has_resized_buffers) ? 1 : 0;
  std::ranges::copy(drift.summary(), numbers.begin() + kDrift);
  for (const AccumulationState* accumulation : registry.accumulations()) {
    numbers.push_back(accumulation->is_counted == true ? 1 : 0);
    numbers.push_back(accumulation->count + accumulation->missed_count);
  }
  RankValues gathered =
      registry.layout.world->agree(request.count ? "backward with a count" : "backward", numbers);

  std::size_t index = kAccumulations;
  for (AccumulationState* accumulation : registry.accumulations()) {
    if (gathered.max(index) > 0) {
      accumulation->is_counted = true;
      accumulation->set_divisor(gathered.sum(index + 1) > 0 ? gathered.sum(index + 1) : 1);
    }
    index += 2;
  }
  if (gathered.sum(kCount) > 0) typical_count = gathered.sum(kCount);
  pass.overlaps = gathered.same(kFingerprint) && !holds_more && gathered.max(kWeight) > 0;
  if (!pass.overlaps) exchange_used_parameters(pass);
  return gathered;
}

void Engine::exchange_used_parameters(Pass& pass) {
  const auto& parameters = registry.parameters();
  const at::Tensor flags = at::zeros({std::ssize(parameters) + 1}, at::kByte);
  auto* has = flags.data_ptr<std::uint8_t>();
  for (const Parameter* parameter : parameters) {
    const bool gets_one = parameter->is_incoming && pass.request.has_weight();
    has[parameter->number] = parameter->has_local || gets_one ? 1 : 0;
  }
  registry.layout.world->control().all_reduce(flags, Reduce::kMax).wait();
  auto& buckets_to_reduce = pass.plan.buckets_to_reduce;
  buckets_to_reduce.clear();
  for (Parameter* parameter : parameters) {
    parameter->is_incoming = has[parameter->number] != 0;
    if (parameter->is_incoming &&
        (buckets_to_reduce.empty() || buckets_to_reduce.back().bucket != parameter->bucket)) {
      buckets_to_reduce.push_back({parameter->bucket, 0});
    }
  }
}

void Engine::run_autograd(Pass& pass) {
  const BackwardRequest& request = pass.request;
  if (!request.loss.defined() || !request.loss.requires_grad()) return;
  std::vector<at::Tensor> inputs;
  for (Parameter* parameter : pass.plan.used) {
    parameter->is_awaited = true;
    if (request.only != nullptr) inputs.push_back(parameter->tensor);
    if (request.count && parameter->accumulation->divisor == 0)
      parameter->accumulation->divisor = typical_count;
  }
  if (request.only != nullptr && inputs.empty()) return;
  for (const auto& pending : pass.plan.buckets_to_reduce) {
    if (!pending.bucket->gradients().reduces_last())
      pass.position_of.emplace(pending.bucket, pass.position_of.size());
  }

  // The loss is weighted, not the gradients, as one rank's loss may send gradients to another.
  const double weight = request.count ? *request.count / typical_count : request.share;
  pass.factor = request.count ? typical_count : 1;
  at::Tensor seed;
  if (!request.loss_scale.defined()) {
    seed = at::full_like(request.loss, weight);
  } else {
    const at::Tensor scaled = request.loss_scale.to(at::kDouble) * weight;
    seed = scaled.to(request.loss.options()).view(request.loss.sizes());
    pass.inverse_scale = request.loss_scale.reciprocal();
  }
  pass_ = &pass;
  {
    const Scope gathering = registry.gatherer.gather_on_use(ParameterGatherer::Phase::kBackward);
    const Scope one_thread = backward_on_this_thread();
    request.loss.backward(
        seed, request.retain_graph, false,
        request.only == nullptr ? std::nullopt : std::optional<at::TensorList>(inputs));
  }
  for (const Parameter* parameter : pass.plan.used) {
    if (pass.is_static && request.has_weight() && parameter->is_awaited)
      fail_static_graph(*parameter, false);
  }
}

void Engine::take_gradient(Parameter& parameter) {
  const at::Tensor gradient = std::exchange(parameter.tensor.mutable_grad(), at::Tensor());
  if (pass_ == nullptr) {
    throw std::logic_error(
        concat("a plain backward() reached the prepared parameter ", quote(parameter.name),
               "; call runtime.backward(loss), or torch::autograd::grad for other gradients"));
  }
  Pass& pass = *pass_;
  if (!std::exchange(parameter.is_awaited, false)) {
    if (pass.is_static) fail_static_graph(parameter, true);
    throw std::logic_error(concat("a backward pass inside another reached ", quote(parameter.name),
                                  "; for activation checkpointing, use xlaunch::recompute"));
  }
  const at::NoGradGuard no_grad;
  const Scope unpinned = pin_inputs(false);
  // Without weight the gradient may be NaN, so it is left out and not multiplied by zero.
  if (pass.request.has_weight()) {
    const double divisor = pass.request.count ? parameter.accumulation->divisor : 1;
    parameter.bucket->gradients().add(parameter, gradient, pass.factor / divisor,
                                      pass.inverse_scale);
  }
  if (!pass.overlaps || parameter.bucket->gradients().reduces_last()) return;
  auto& buckets_to_reduce = pass.plan.buckets_to_reduce;
  --buckets_to_reduce[pass.position_of.at(parameter.bucket)].awaited;
  while (pass.started < pass.position_of.size() && buckets_to_reduce[pass.started].awaited == 0)
    start_next(pass);
}

void Engine::start_next(Pass& pass) const {
  const auto& buckets_to_reduce = pass.plan.buckets_to_reduce;
  // Sharded gradients save memory only if the flat buffers do not pile up.
  if (pass.started > 0 && registry.layout.sharded >= Sharded::kGradients) {
    buckets_to_reduce[pass.started - 1].bucket->gradients().finish_reduction();
  }
  buckets_to_reduce[pass.started++].bucket->gradients().start_reduction();
}

}  // namespace xlaunch::detail
