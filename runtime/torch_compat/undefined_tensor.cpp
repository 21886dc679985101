#include "runtime/torch_compat/undefined_tensor.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace xlaunch::detail {
namespace {

const char* advice_on_undefined = "";

void refuse_undefined(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  const std::string& name = op.schema().name();
  TORCH_CHECK_NOT_IMPLEMENTED(false, name == "aten::_local_scalar_dense" ? "item()" : name,
                              " got no defined tensor. ", advice_on_undefined);
}

}  // namespace

void advise_on_undefined_tensors(const char* advice) {
  // Never destroyed: taking a fallback out at exit would rebuild every operator's table.
  [[maybe_unused]] static const auto* const registration = [advice] {
    advice_on_undefined = advice;
    return new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerFallback(
        c10::DispatchKey::Undefined,
        c10::KernelFunction::makeFromBoxedFunction<&refuse_undefined>(), "xlaunch"));
  }();
}

}  // namespace xlaunch::detail
