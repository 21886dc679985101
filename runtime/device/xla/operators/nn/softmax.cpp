#include "runtime/device/xla/operators/nn/common.h"

namespace xlaunch::detail::xla::nn {
namespace {

Value over_row(Op combiner, const Value& x, const c10::IValue& dim) {
  const std::int64_t dimension = c10::maybe_wrap_dim(dim.toInt(), x->rank());
  return x->rank() == 0 ? x : reduce(combiner, x, {dimension}, true);
}

Value softmax_result(const Value& y, const Call& call) {
  const bool half_to_float = call[2].toBool();
  return half_to_float ? y : rounded(y, call.tensor(0));
}

Results softmax(const Call& call) {
  const Value x = widened(call.tensor(0));
  const Value powers = unary(Op::kExponential, x - over_row(Op::kMaximum, x, call[1]));
  return {softmax_result(powers / over_row(Op::kAdd, powers, call[1]), call)};
}

/// A row that is all -inf gives zeros.
Results safe_softmax(const Call& call) {
  const Type type = call.has(2) ? call[2].toScalarType() : call.tensor(0).scalar_type();
  TORCH_CHECK(c10::isFloatingType(type), "softmax is not implemented for ", type);
  const Value x = convert(call.value(0, type), compute_type(type));
  const Value largest = over_row(Op::kMaximum, x, call[1]);
  const Value is_masked = is_equal(largest, identity_of(Op::kMaximum, x->type));
  const Value powers = unary(Op::kExponential, x - select(is_masked, zero_like(x), largest));
  const Value total = select(is_masked, constant(1, x->type), over_row(Op::kAdd, powers, call[1]));
  return {convert(powers / total, type)};
}

Results log_softmax(const Call& call) {
  const Value x = widened(call.tensor(0));
  const Value shifted = x - over_row(Op::kMaximum, x, call[1]);
  const Value total = over_row(Op::kAdd, unary(Op::kExponential, shifted), call[1]);
  return {softmax_result(shifted - unary(Op::kLog, total), call)};
}

Results softmax_backward(const Call& call) {
  const Value y = widened(call.tensor(1));
  const Value grad = call.value(0, y->type);
  return {convert(y * (grad - over_row(Op::kAdd, grad * y, call[2])), call[3].toScalarType())};
}

Results log_softmax_backward(const Call& call) {
  const Value y = widened(call.tensor(1));
  const Value grad = call.value(0, y->type);
  return {convert(grad - unary(Op::kExponential, y) * over_row(Op::kAdd, grad, call[2]),
                  call[3].toScalarType())};
}

}  // namespace

void add_softmax(Lowerings& table) {
  table.emplace_back("_softmax", softmax);
  table.emplace_back("_safe_softmax", safe_softmax);
  table.emplace_back("_log_softmax", log_softmax);
  table.emplace_back("_softmax_backward_data", softmax_backward);
  table.emplace_back("_log_softmax_backward_data", log_softmax_backward);
}

}  // namespace xlaunch::detail::xla::nn
