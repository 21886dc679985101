#include "xlaunch/recompute.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "runtime/device/random.h"
#include "runtime/precision/autocast.h"
#include "runtime/torch_compat/autograd_graph.h"

namespace xlaunch::detail {
namespace {

using torch::autograd::AutogradContext;

/// All that it takes to run a block again as it ran the first time.
struct Replay : torch::CustomClassHolder {
  std::function<TensorList(const TensorList&)> block;
  c10::Device device = c10::kCPU;
  RandomState random;
  AutocastState autocast;
  AutocastState host_autocast;
  TensorList parameters;
  TensorList first_outputs;
  std::vector<bool> is_differentiable;
};

/// Leaves with the same values, at which the block's graph ends.
TensorList detached_leaves(const TensorList& inputs) {
  TensorList leaves;
  for (const at::Tensor& input : inputs) {
    leaves.push_back(input.detach().set_requires_grad(input.requires_grad()));
  }
  return leaves;
}

TensorList run_again(const Replay& replay, const TensorList& inputs) {
  const RandomState present = RandomState::of(replay.device);
  const Scope restore([&] { present.restore(); });
  replay.random.restore();
  const Scope autocast = replay.autocast.enter();
  const Scope host_autocast = replay.host_autocast.enter();
  const at::AutoGradMode with_gradients(true);
  return replay.block(inputs);
}

struct Recompute : torch::autograd::Function<Recompute> {
  /// The parameters follow the inputs, so that the graph shows what the block uses.
  static TensorList forward(AutogradContext* context, at::TensorList sources,
                            const c10::intrusive_ptr<Replay>& replay) {
    context->save_for_backward(sources.slice(0, sources.size() - replay->parameters.size()).vec());
    context->saved_data["replay"] = c10::IValue::make_capsule(replay);
    context->set_materialize_grads(false);
    TensorList outputs = std::move(replay->first_outputs);
    TensorList constants;
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (!replay->is_differentiable[index]) constants.push_back(outputs[index]);
    }
    context->mark_non_differentiable(constants);
    return outputs;
  }

  static TensorList backward(AutogradContext* context, const TensorList& gradients) {
    if (at::GradMode::is_enabled()) {
      throw std::logic_error("xlaunch::recompute does not give gradients of gradients");
    }
    const auto replay =
        c10::static_intrusive_pointer_cast<Replay>(context->saved_data["replay"].toCapsule());
    TensorList sources = detached_leaves(context->get_saved_variables());
    const TensorList outputs = run_again(*replay, sources);
    sources.insert(sources.end(), replay->parameters.begin(), replay->parameters.end());

    TensorList roots;
    TensorList seeds;
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (!gradients[index].defined() || !outputs[index].requires_grad()) continue;
      roots.push_back(outputs[index]);
      seeds.push_back(gradients[index]);
    }
    TensorList results(sources.size() + 1);
    if (roots.empty()) return results;
    TensorList wanted;
    std::ranges::copy_if(sources, std::back_inserter(wanted), &at::Tensor::requires_grad);
    TensorList found = torch::autograd::grad(roots, wanted, seeds, false, false, true);
    auto next = found.begin();
    for (std::size_t index = 0; index < sources.size(); ++index) {
      if (sources[index].requires_grad()) results[index] = std::move(*next++);
    }
    return results;
  }
};

}  // namespace

TensorList recompute_tensors(std::function<TensorList(const TensorList&)> block,
                             const TensorList& inputs) {
  if (!at::GradMode::is_enabled()) return block(inputs);
  auto replay = c10::make_intrusive<Replay>();
  replay->device = device_in_use(inputs);
  replay->block = std::move(block);
  replay->random = RandomState::of(replay->device);
  replay->autocast = AutocastState::current(replay->device);
  replay->host_autocast = AutocastState::current(c10::kCPU);

  // The first run builds its graph, and drops it, as nothing else tells which parameters it uses.
  const TensorList leaves = detached_leaves(inputs);
  const std::uint64_t first_operation = next_operation();
  const Scope uncached = replay->autocast.enter();
  const Scope host_uncached = replay->host_autocast.enter();
  const TensorList outputs = replay->block(leaves);
  const Graph graph = inspect_graph(outputs);
  if (graph.first_operation < first_operation) {
    throw std::invalid_argument(
        "the block given to xlaunch::recompute uses an activation from outside it; pass that "
        "tensor as an argument");
  }
  for (const Leaf& leaf : graph.leaves) {
    const auto is_it = [&](const at::Tensor& input) { return input.is_same(leaf.tensor); };
    if (std::ranges::none_of(leaves, is_it)) replay->parameters.push_back(leaf.tensor);
  }
  for (const at::Tensor& output : outputs) {
    replay->first_outputs.push_back(output.detach());
    replay->is_differentiable.push_back(output.requires_grad());
  }
  TensorList sources = inputs;
  sources.insert(sources.end(), replay->parameters.begin(), replay->parameters.end());
  return Recompute::apply(at::TensorList(sources), replay);
}

}  // namespace xlaunch::detail
