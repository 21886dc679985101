#include "runtime/optim/clipping.h"

#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <map>

#include "runtime/tensor/memory_order.h"

namespace xlaunch::detail {
namespace {

/// This rank's pieces, by type, as the multi-tensor kernels want them.
std::map<at::ScalarType, std::vector<at::Tensor>> gradients_of(
    const AccumulationState& accumulation) {
  std::map<at::ScalarType, std::vector<at::Tensor>> gradients;
  for (const Parameter* parameter : accumulation.parameters) {
    const at::Tensor& gradient = parameter->piece.grad();
    if (gradient.defined() && gradient.numel() > 0)
      gradients[gradient.scalar_type()].push_back(gradient);
  }
  return gradients;
}

/// libtorch's CPU norm adds up in one running fp32 sum, which drifts over millions of elements.
std::vector<at::Tensor> in_short_runs(const std::vector<at::Tensor>& tensors) {
  constexpr std::int64_t kRun = 65536;
  std::vector<at::Tensor> runs;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_cpu() || tensor.numel() <= kRun || !tensor.is_non_overlapping_and_dense()) {
      runs.push_back(tensor);
      continue;
    }
    for (auto& run : in_memory_order(tensor).split(kRun)) runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace

at::Tensor gradient_norm(const AccumulationState& accumulation, const Layout& layout,
                         c10::Device device) {
  const at::Tensor square = at::zeros({}, at::TensorOptions(device).dtype(at::kDouble));
  for (const auto& [type, gradients] : gradients_of(accumulation)) {
    const auto norms =
        at::_foreach_norm(in_short_runs(gradients), 2, c10::promoteTypes(type, at::kFloat));
    square.add_(at::stack(norms).to(at::kDouble).square().sum());
  }
  if (layout.sharded != Sharded::kNothing) layout.shards->data().all_reduce(square).wait();
  return square.sqrt();
}

void scale_to_norm(const AccumulationState& accumulation, const at::Tensor& norm, double max_norm) {
  constexpr double kAgainstZero = 1e-6;  // as in clip_grad_norm_
  const at::Tensor factor = norm.add(kAgainstZero).reciprocal().mul(max_norm).clamp_max(1);
  if (factor.is_cpu() && factor.item<double>() == 1) return;
  for (const auto& [type, gradients] : gradients_of(accumulation)) {
    at::_foreach_mul_(gradients, factor.to(type == at::kDouble ? type : at::kFloat));
  }
}

void clamp_gradients(const AccumulationState& accumulation, double max_value) {
  for (const auto& [type, gradients] : gradients_of(accumulation)) {
    at::_foreach_clamp_min_(gradients, -max_value);
    at::_foreach_clamp_max_(gradients, max_value);
  }
}

}  // namespace xlaunch::detail
