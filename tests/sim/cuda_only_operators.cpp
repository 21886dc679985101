#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/Sleep.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>

#include <span>

#include "tests/sim/control.h"
#include "tests/sim/operators.h"

/// The kernel with which a test keeps a real GPU busy. Time is not simulated, so it never ends.
void at::cuda::sleep(std::int64_t /*cycles*/) { sim::launch_endless_kernel(); }

namespace sim {
namespace {

using at::Tensor;
using std::optional;

/// The CPU's kernel would draw from the CPU's generator.
std::tuple<Tensor, Tensor> dropout(const Tensor& input, double rate, optional<bool> is_training) {
  const double kept = is_training.value_or(true) ? 1 - rate : 1;
  const Tensor mask = at::empty_like(input, at::kBool).bernoulli_(kept);
  return {input * mask * (kept == 0 ? 0 : 1 / kept), mask};
}

/// Takes the CPU's fused kernel where the CPU would, so that both give the same bits.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const optional<Tensor>& mask, double dropout_rate, bool is_causal,
                 optional<double> scale, bool groups_queries) {
  if (query.dim() != 4 || (mask && mask->defined()) || dropout_rate > 0 || groups_queries) {
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout_rate,
                                                    is_causal, scale, groups_queries);
  }
  return std::get<0>(
      at::_scaled_dot_product_flash_attention_for_cpu(query, key, value, 0, is_causal, {}, scale));
}

Tensor biased(const Tensor& gates, const optional<Tensor>& bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

// The cells' last result is a workspace for a backward kernel, which autograd replaces here.
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& from_input, const Tensor& from_hidden,
                                             const Tensor& cell, const optional<Tensor>& input_bias,
                                             const optional<Tensor>& hidden_bias) {
  const auto gates =
      (biased(from_input, input_bias) + biased(from_hidden, hidden_bias)).chunk(4, 1);
  const Tensor next = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next.tanh(), next, {}};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& from_input, const Tensor& from_hidden,
                                    const Tensor& hidden, const optional<Tensor>& input_bias,
                                    const optional<Tensor>& hidden_bias) {
  const auto x = biased(from_input, input_bias).chunk(3, 1);
  const auto h = biased(from_hidden, hidden_bias).chunk(3, 1);
  const Tensor fresh = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh();
  return {(hidden - fresh) * (x[1] + h[1]).sigmoid() + fresh, {}};
}

/// Up to libtorch 2.14, autocast gives cuDNN's recurrent layers fp16, whichever type was asked for.
void recurrent_layer(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto cast = [](const Tensor& tensor) {
    return at::autocast::cached_cast(at::kHalf, tensor, c10::kCUDA);
  };
  const bool casts = at::autocast::is_autocast_enabled(c10::kCUDA);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCUDA);
  for (c10::IValue& value : std::span(*stack).last(casts ? op.schema().arguments().size() : 0)) {
    if (value.isTensor()) value = cast(value.toTensor());
    if (value.isTensorList()) value = c10::fmap(value.toTensorVector(), cast);
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace

void register_cuda_only_operators(torch::Library& cuda, torch::Library& autograd) {
  cuda.impl("native_dropout", dropout);
  autograd.impl("scaled_dot_product_attention", attention);
  autograd.impl("_thnn_fused_lstm_cell", lstm_cell);
  autograd.impl("_thnn_fused_gru_cell", gru_cell);
  for (const char* name : {"lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input",
                           "lstm.data", "gru.data", "rnn_tanh.data", "rnn_relu.data"})
    autograd.impl(name, torch::CppFunction::makeFromBoxedFunction<&recurrent_layer>());
}

}  // namespace sim
