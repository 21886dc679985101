#include "runtime/training/undefined_norm.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/base/text.h"
#include "runtime/torch_compat/undefined_tensor.h"

namespace xlaunch::detail {
namespace {

constexpr const char* kUndefinedNorm =
    "Under accumulation, optimizer.clip_grad_norm() returns an undefined tensor until the last "
    "micro-batch of an update. If this is that norm, use it inside `if (norm.defined())`, or give "
    "it to runtime.log() as it is.";

std::atomic<bool> has_returned_undefined_norm = false;

}  // namespace

at::Tensor norm_not_yet_due() {
  advise_on_undefined_tensors(kUndefinedNorm);
  has_returned_undefined_norm = true;
  return {};
}

std::string advice_on_undefined_norm(const std::string& error) {
  // How libtorch's kernels and its autograd say that a tensor is undefined.
  constexpr std::array kSigns = {"undefined tensor", "undefinedtensor", "does not have a device",
                                 "but got none",     "unknown_scalar",  "tensor with 0 elements"};
  const auto says = [text = to_lower(error)](const char* words) {
    return text.find(words) != std::string::npos;
  };
  if (!has_returned_undefined_norm || says("clip_grad_norm") || std::ranges::none_of(kSigns, says))
    return "";
  return concat('\n', kUndefinedNorm);
}

}  // namespace xlaunch::detail
