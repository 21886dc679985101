#include "runtime/device/xla/stablehlo/elements.h"

#include <stdexcept>

namespace xlaunch::detail::xla {

std::string_view elementwise_name(Op op, Type type) {
  if (type == Type::Bool) {
    // The specification means these, and they leave a compiler no other reading.
    if (op == Op::kAdd || op == Op::kMaximum) op = Op::kOr;
    if (op == Op::kMultiply || op == Op::kMinimum) op = Op::kAnd;
  }
  switch (op) {
    case Op::kAbs:
      return "abs_v1";
    case Op::kNegate:
      return "negate_v1";
    case Op::kSign:
      return "sign_v1";
    case Op::kNot:
      return "not_v1";
    case Op::kFloor:
      return "floor_v1";
    case Op::kCeil:
      return "ceil_v1";
    case Op::kRoundNearestEven:
      return "round_nearest_even_v1";
    case Op::kExponential:
      return "exponential_v1";
    case Op::kExponentialMinusOne:
      return "exponential_minus_one_v1";
    case Op::kLog:
      return "log_v1";
    case Op::kLogPlusOne:
      return "log_plus_one_v1";
    case Op::kLogistic:
      return "logistic_v1";
    case Op::kTanh:
      return "tanh_v1";
    case Op::kSqrt:
      return "sqrt_v1";
    case Op::kRsqrt:
      return "rsqrt_v1";
    case Op::kSine:
      return "sine_v1";
    case Op::kCosine:
      return "cosine_v1";
    case Op::kAdd:
      return "add_v1";
    case Op::kSubtract:
      return "subtract_v1";
    case Op::kMultiply:
      return "multiply_v1";
    case Op::kDivide:
      return "divide_v1";
    case Op::kRemainder:
      return "remainder_v1";
    case Op::kPower:
      return "power_v1";
    case Op::kAtan2:
      return "atan2_v1";
    case Op::kMaximum:
      return "maximum_v1";
    case Op::kMinimum:
      return "minimum_v1";
    case Op::kAnd:
      return "and_v1";
    case Op::kOr:
      return "or_v1";
    case Op::kXor:
      return "xor_v1";
    case Op::kShiftLeft:
      return "shift_left_v1";
    case Op::kShiftRightArithmetic:
      return "shift_right_arithmetic_v1";
    case Op::kShiftRightLogical:
      return "shift_right_logical_v1";
    case Op::kSelect:
      return "select_v1";
    case Op::kConvert:
      return "convert_v1";
    default:
      throw std::logic_error("XLA operation " + std::to_string(static_cast<int>(op)) +
                             " does not work by element");
  }
}

ValueId add_splat(Vhlo& vhlo, Block& block, ValueId scalar, Type type, DimsRef shape) {
  if (shape.empty()) return scalar;
  const TypeId result = vhlo.tensor(type, shape);
  return block.add("broadcast_in_dim_v1", scalar, result,
                   {{"broadcast_dimensions", vhlo.integers({})}});
}

ValueId add_constant(Vhlo& vhlo, Block& block, Type type, std::uint64_t bits, DimsRef shape) {
  const TypeId result = vhlo.tensor(type);
  const ValueId scalar = block.add("constant_v1", {}, result, {{"value", vhlo.scalar(type, bits)}});
  return add_splat(vhlo, block, scalar, type, shape);
}

ValueId add_element(Vhlo& vhlo, Block& block, ValueId vector, Type type, std::int64_t index) {
  const TypeId one_element = vhlo.tensor(type, 1);
  const ValueId slice = block.add("slice_v1", vector, one_element,
                                  {{"start_indices", vhlo.integers(index)},
                                   {"limit_indices", vhlo.integers(index + 1)},
                                   {"strides", vhlo.integers(1)}});
  return block.add("reshape_v1", slice, vhlo.tensor(type));
}

ValueId add_compare(Vhlo& vhlo, Block& block, Comparison comparison,
                    c10::ArrayRef<ValueId> operands, Type compared, DimsRef shape) {
  const auto result = vhlo.tensor(Type::Bool, shape);
  return block.add("compare_v1", operands, result,
                   {{"comparison_direction", vhlo.comparison_direction(comparison)},
                    {"compare_type", vhlo.comparison_type(compared)}});
}

Block combiner_region(Vhlo& vhlo, std::optional<Op> combiner, Type type) {
  const auto scalar = vhlo.tensor(type);
  Block block(vhlo.file(), {scalar, scalar});
  const ValueId first{0};
  const ValueId second{1};
  const auto result =
      combiner ? block.add(elementwise_name(*combiner, type), {first, second}, scalar) : second;
  block.add("return_v1", result, {});
  return block;
}

Block comparator_region(Vhlo& vhlo, Type key, bool is_descending) {
  const auto scalar = vhlo.tensor(key);
  const auto position = vhlo.tensor(Type::Long);
  const auto truth = vhlo.tensor(Type::Bool);
  Block block(vhlo.file(), {scalar, scalar, position, position});
  const ValueId small{is_descending ? 1U : 0U};
  const ValueId large{is_descending ? 0U : 1U};
  auto is_before = add_compare(vhlo, block, Comparison::kLt, {small, large}, key);
  if (c10::isFloatingType(key)) {
    // A total order would part -0 from 0, and put a NaN at either end by its sign.
    const auto is_number = add_compare(vhlo, block, Comparison::kEq, {small, small}, key);
    const auto is_nan = add_compare(vhlo, block, Comparison::kNe, {large, large}, key);
    const auto is_below_nan = block.add("and_v1", {is_number, is_nan}, truth);
    is_before = block.add("or_v1", {is_before, is_below_nan}, truth);
  }
  block.add("return_v1", is_before, {});
  return block;
}

}  // namespace xlaunch::detail::xla
