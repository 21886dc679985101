// Autocast by libtorch's lists for GPUs. Boxed kernels compile far faster than its templates.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "runtime/device/xla/torch_compat/registration.h"

namespace xlaunch::detail::xla {
namespace {

enum class CastTo : std::uint8_t { kLowerPrecision, kFloat, kFloatUnlessTyped, kWidest };

bool is_castable(const c10::IValue& value) {
  return value.isTensor() && at::autocast::is_eligible(value.toTensor(), c10::kPrivateUse1);
}

c10::IValue cast_argument(const c10::IValue& value, c10::ScalarType type) {
  if (value.isTensorList())
    return at::autocast::cached_cast(type, value.toTensorVector(), c10::kPrivateUse1);
  return is_castable(value) ? at::autocast::cached_cast(type, value.toTensor(), c10::kPrivateUse1)
                            : value;
}

template <CastTo kPolicy>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard off(c10::DispatchKey::AutocastPrivateUse1);
  const auto& formal = op.schema().arguments();
  const std::span arguments = std::span(*stack).last(formal.size());
  c10::ScalarType type = kPolicy == CastTo::kLowerPrecision || kPolicy == CastTo::kWidest
                             ? at::autocast::get_autocast_dtype(c10::kPrivateUse1)
                             : c10::kFloat;
  bool is_typed = false;
  for (std::size_t index = 0; index < formal.size(); ++index) {
    const c10::IValue& argument = arguments[index];
    if (kPolicy == CastTo::kWidest && is_castable(argument))
      type = c10::promoteTypes(type, argument.toTensor().scalar_type());
    if (kPolicy == CastTo::kFloatUnlessTyped && formal[index].name() == "dtype")
      is_typed = !argument.isNone();
  }
  if (!is_typed) {
    for (c10::IValue& argument : arguments) argument = cast_argument(argument, type);
  }
  op.callBoxed(stack);
}

/// The names are as the lists give them: "pow" or "pow, Scalar".
template <CastTo kPolicy>
void register_policy(torch::Library& library, std::initializer_list<std::string> names) {
  for (std::string name : names) {
    if (const auto comma = name.find(", "); comma != std::string::npos) name.replace(comma, 2, ".");
    library.impl(name.c_str(),
                 torch::CppFunction::makeFromBoxedFunction<&cast_and_call<kPolicy>>());
  }
}

}  // namespace

void register_autocast(torch::Library& library) {
#define XLAUNCH_NAME(...) #__VA_ARGS__,
  register_policy<CastTo::kLowerPrecision>(library, {AT_FORALL_LOWER_PRECISION_FP(XLAUNCH_NAME)});
  register_policy<CastTo::kFloat>(library, {AT_FORALL_FP32(XLAUNCH_NAME) "norm.Scalar",
                                            "norm.ScalarOpt_dim", "binary_cross_entropy"});
  register_policy<CastTo::kFloatUnlessTyped>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(XLAUNCH_NAME)});
  register_policy<CastTo::kWidest>(library, {AT_FORALL_PROMOTE(XLAUNCH_NAME)});
#undef XLAUNCH_NAME
}

}  // namespace xlaunch::detail::xla
