#include "runtime/training/undefined_norm.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

std::atomic<bool> has_returned_undefined_norm = false;  // for the process's handler of errors

}  // namespace

at::Tensor norm_not_yet_due() {
  has_returned_undefined_norm = true;
  return {};
}

std::string advice_on_undefined_norm(const std::string& error) {
  // What item(), autograd and the kernels say of an undefined tensor.
  constexpr std::array kSigns = {"tensor with 0 elements", "undefined tensor", "undefinedtensor",
                                 "does not have a device", "unknown_scalar"};
  const auto says = [text = to_lower(error)](const char* words) {
    return text.find(words) != std::string::npos;
  };
  if (!has_returned_undefined_norm || std::ranges::none_of(kSigns, says)) return "";
  return "\nUnder accumulation, optimizer.clip_grad_norm() returns an undefined tensor until the "
         "last micro-batch of an update. If this is that norm, use it inside `if "
         "(norm.defined())`, "
         "or give it to runtime.log() as it is.";
}

}  // namespace xlaunch::detail
