#include "runtime/torch_compat/accelerator.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>
#include <torch/version.h>

#include <span>

namespace xlaunch::detail {
namespace {

constexpr auto kAutocastKey = c10::DispatchKey::AutocastCUDA;

void autocast_recurrent_layer(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              torch::jit::Stack* stack) {
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kAutocastKey);
  if (at::autocast::get_autocast_dtype(c10::kCUDA) != at::kBFloat16) {
    op.redispatchBoxed(below, stack);
    return;
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocastKey);
  const auto widen = [](const at::Tensor& tensor) {
    return at::autocast::cached_cast(at::kFloat, tensor, c10::kCUDA);
  };
  for (c10::IValue& value : std::span(*stack).last(op.schema().arguments().size())) {
    if (value.isTensor()) value = widen(value.toTensor());
    if (value.isTensorList()) value = c10::fmap(value.toTensorVector(), widen);
  }
  op.redispatchBoxed(below, stack);
}

}  // namespace

void keep_recurrent_layers_out_of_fp16() {
  if (std::pair(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR) >= std::pair(2, 16)) return;
  [[maybe_unused]] static const auto* const library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "aten", kAutocastKey, __FILE__, __LINE__);
    for (const std::string layer : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
      for (const char* overload : {".input", ".data"}) {
        made->impl((layer + overload).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&autocast_recurrent_layer>());
      }
    }
    return made;
  }();
}

}  // namespace xlaunch::detail
