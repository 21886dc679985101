#include "runtime/device/xla/operators/tensor/promotion.h"

#include <ATen/TensorIterator.h>
#include <ATen/native/TypeProperties.h>

#include <algorithm>

namespace xlaunch::detail::xla {
namespace {

Type promoted_type(Domain domain, const Call& call, std::size_t first, std::size_t last) {
  at::native::ResultTypeState state;
  for (std::size_t index = first; index <= last; ++index) {
    if (!call.has(index)) continue;
    state = call[index].isTensor() ? update_result_type_state(call.tensor(index), state)
                                   : update_result_type_state(call[index].toScalar(), state);
  }
  const Type type = result_type(state);
  const bool is_floating = c10::isFloatingType(type);
  if (domain == Domain::kReal && !is_floating) return c10::get_default_dtype_as_scalartype();
  const bool is_refused = (domain == Domain::kNumeric && type == c10::kBool) ||
                          (domain == Domain::kFloating && !is_floating) ||
                          (domain == Domain::kBitwise && is_floating);
  TORCH_CHECK(!is_refused, "this operator is not implemented for ", type, " tensors");
  return type;
}

/// None if the result is contiguous.
Dims strides_like_inputs(const Call& call) {
  c10::SmallVector<const at::Tensor*, 4> inputs;
  for (std::size_t index = 0; index < call.size(); ++index) {
    if (call[index].isTensor() && call.has(index)) inputs.push_back(&call.tensor(index));
  }
  if (std::ranges::all_of(inputs, [](const at::Tensor* input) { return input->is_contiguous(); }))
    return {};
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false)
      .check_all_same_device(false)
      .declare_static_dtype_and_device(c10::kByte, c10::kMeta)
      .add_owned_output(at::Tensor());
  for (const at::Tensor* input : inputs) config.add_const_input(*input);
  return Dims(config.build().output().strides());
}

}  // namespace

Lowering by_element(Domain domain, std::size_t first, std::size_t last,
                    std::function<Value(const Operands&)> formula) {
  return [=, formula = std::move(formula)](const Call& call) -> Results {
    const Type type = promoted_type(domain, call, first, last);
    Type working = domain == Domain::kExact ? type : compute_type(type);
    if (domain == Domain::kArithmetic && type == c10::kBool) working = c10::kByte;
    Value result = formula({call, working});
    if (result->type != c10::kBool) result = convert(result, type);
    const Type wanted = call.out_type().value_or(result->type);
    TORCH_CHECK(c10::canCast(result->type, wanted), "result type ", result->type,
                " can't be cast to the desired output type ", wanted);
    return {Result(result, strides_like_inputs(call))};
  };
}

}  // namespace xlaunch::detail::xla
