// The operators that work by element.
#include <cmath>
#include <limits>

#include "runtime/device/xla/operators/tensor/common.h"
#include "runtime/device/xla/operators/tensor/promotion.h"
#include "runtime/device/xla/operators/tensor/special.h"

namespace xlaunch::detail::xla {
namespace {

Lowering of_one(Domain domain, std::function<Value(const Value&)> formula) {
  return by_element(domain, 0, 0,
                    [formula = std::move(formula)](const Operands& x) { return formula(x[0]); });
}
Lowering of_one(Domain domain, Op op) {
  return by_element(domain, 0, 0, [op](const Operands& x) { return unary(op, x[0]); });
}
Lowering of_two(Domain domain, Value (*formula)(const Value&, const Value&)) {
  return by_element(domain, 0, 1, [formula](const Operands& x) { return formula(x[0], x[1]); });
}
Lowering of_two(Domain domain, Op op) {
  return by_element(domain, 0, 1, [op](const Operands& x) { return binary(op, x[0], x[1]); });
}

Lowering rounding(Op op) {
  return of_one(Domain::kNumeric,
                [op](const Value& x) { return is_floating(x) ? unary(op, x) : x; });
}

Lowering logical(Op op) {
  return by_element(Domain::kExact, 0, 1, [op](const Operands& x) {
    return binary(op, x.call.value(0, c10::kBool), x.call.value(1, c10::kBool));
  });
}

Value times_alpha(const Value& x, const Call& call) {
  TORCH_CHECK(is_floating(x) || !call[2].isDouble(),
              "For integral input tensors, argument alpha must not be a floating point number.");
  return scaled(x, call, 2);
}

Results divide(const Call& call) {
  static const Lowering exactly = of_two(Domain::kReal, Op::kDivide);
  static const Lowering truncating = of_two(Domain::kNumeric, truncated_quotient);
  static const Lowering flooring = of_two(Domain::kNumeric, floored_quotient);
  if (!call.has(2)) return exactly(call);
  const std::string_view mode = call[2].toStringView();
  TORCH_CHECK(mode == "trunc" || mode == "floor",
              "div expected rounding_mode to be one of None, 'trunc', or 'floor' but found '", mode,
              "'");
  return mode == "trunc" ? truncating(call) : flooring(call);
}

Value power_by_scalar(const Operands& x) {
  Value base = x[0];
  const double exponent = x.call[1].toScalar().toDouble();
  TORCH_CHECK(is_floating(base) || exponent >= 0,
              "Integers to negative integer powers are not allowed.");
  if (exponent == 1) return base;  // in the gradient of a square
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == 0.5) return unary(Op::kSqrt, base);
  if (exponent == -0.5) return unary(Op::kRsqrt, base);
  if (exponent == -1) return 1.0 / base;
  if (exponent == -2) return 1.0 / (base * base);
  return power(base, x[1]);
}

Value magnitude(const Value& x) { return c10::isSignedType(x->type) ? unary(Op::kAbs, x) : x; }

/// Of NaN it is 0, unlike StableHLO's.
Value sign_of(const Value& x) {
  return convert(compare(Comparison::kGt, x, 0), x->type) -
         convert(compare(Comparison::kLt, x, 0), x->type);
}

Value cosine_from_sine(const Value& x) { return unary(Op::kSqrt, (1.0 - x) * (x + 1.0)); }

Value hyperbolic_cosine(const Value& x) {
  const Value root = unary(Op::kExponential, x * 0.5);  // exp(x) overflows before cosh(x) does
  const Value inverse = 1.0 / root;
  return root * 0.5 * root + inverse * 0.5 * inverse;
}

Value round_to_decimals(const Operands& x) {
  const std::int64_t decimals = x.call[1].toInt();
  const Value unit = number(std::pow(10.0, std::abs(decimals)), x.type);
  return decimals < 0 ? unary(Op::kRoundNearestEven, x[0] / unit) * unit
                      : unary(Op::kRoundNearestEven, x[0] * unit) / unit;
}

Value clamp_between(const Operands& x) {
  TORCH_CHECK(x.call.has(1) || x.call.has(2),
              "torch.clamp: At least one of 'min' or 'max' must not be None");
  const Value raised = x.call.has(1) ? binary(Op::kMaximum, x[0], x[1]) : x[0];
  return x.call.has(2) ? binary(Op::kMinimum, raised, x[2]) : raised;
}

/// From the nearer end, so that both ends are exact.
Value interpolate(const Operands& x) {
  const Value start = x[0];
  const Value end = x[1];
  const Value weight = x[2];
  const Value is_near_start = compare(Comparison::kLt, magnitude(weight), 0.5);
  return select(is_near_start, start, end) +
         select(is_near_start, weight, weight - 1.0) * (end - start);
}

Value times_logarithm(const Value& x, const Value& y) {
  const Value is_zero = both(compare(Comparison::kEq, x, 0), compare(Comparison::kEq, y, y));
  return select(is_zero, constant(0, x->type), x * unary(Op::kLog, y));
}

Value log_odds(const Operands& x) {
  Value p = x[0];
  if (x.call.has(1)) p = binary(Op::kMinimum, binary(Op::kMaximum, p, x[1]), 1.0 - x[1]);
  return unary(Op::kLog, p / (1.0 - p));
}

double largest_finite(Type type) {
  if (type == c10::kHalf) return std::numeric_limits<c10::Half>::max();
  if (type == c10::kBFloat16) return std::numeric_limits<c10::BFloat16>::max();
  return type == c10::kFloat ? std::numeric_limits<float>::max()
                             : std::numeric_limits<double>::max();
}

Value replace_non_finite(const Operands& x) {
  Value given = x[0];
  if (!is_floating(given)) return given;
  const auto replacement = [&](std::size_t index, double usual) {
    return x.call.has(index) ? x[index] : constant(usual, x.type);
  };
  const double largest = largest_finite(x.type);
  return select(
      is_nan(given), replacement(1, 0),
      select(compare(Comparison::kEq, given, kInfinity), replacement(2, largest),
             select(compare(Comparison::kEq, given, -kInfinity), replacement(3, -largest), given)));
}

Lowering is_infinity(double infinity) {
  return of_one(Domain::kReal,
                [infinity](const Value& x) { return compare(Comparison::kEq, x, infinity); });
}

Value shift_right(const Value& x, const Value& count) {
  return binary(c10::isSignedType(x->type) ? Op::kShiftRightArithmetic : Op::kShiftRightLogical, x,
                count);
}

Results fill_under_mask(const Call& call) {
  TORCH_CHECK(!call[2].isTensor() || call.tensor(2).dim() == 0,
              "masked_fill_ only supports a 0-dimensional value tensor");
  const Value x = call.value(0);
  return {select(expand(call.value(1), x->shape), call.value(2, x->type), x)};
}

void add_arithmetic(Lowerings& table) {
  using enum Domain;
  using X = const Operands&;
  append(table,
         {
             {"add.Tensor",
              by_element(kArithmetic, 0, 1, [](X x) { return x[0] + times_alpha(x[1], x.call); })},
             {"sub.Tensor",
              by_element(kNumeric, 0, 1, [](X x) { return x[0] - times_alpha(x[1], x.call); })},
             {"rsub.Tensor",
              by_element(kNumeric, 0, 1, [](X x) { return x[1] - times_alpha(x[0], x.call); })},
             {"mul.Tensor", of_two(kArithmetic, Op::kMultiply)},
             {"div.Tensor", divide},
             {"div.Tensor_mode", divide},
             {"floor_divide", of_two(kNumeric, floored_quotient)},
             {"remainder.Tensor", of_two(kNumeric, floored_remainder)},
             {"remainder.Scalar_Tensor", of_two(kNumeric, floored_remainder)},
             {"fmod.Tensor", of_two(kNumeric, truncated_remainder)},
             {"pow.Tensor_Tensor", of_two(kNumeric, power)},
             {"pow.Scalar", of_two(kNumeric, power)},
             {"pow.Tensor_Scalar", by_element(kArithmetic, 0, 1, power_by_scalar)},
             {"neg", of_one(kNumeric, Op::kNegate)},
             {"abs", of_one(kNumeric, magnitude)},
             {"sign", of_one(kArithmetic, sign_of)},
             {"sgn", of_one(kArithmetic, sign_of)},
             {"floor", rounding(Op::kFloor)},
             {"ceil", rounding(Op::kCeil)},
             {"round", rounding(Op::kRoundNearestEven)},
             {"round.decimals", by_element(kFloating, 0, 0, round_to_decimals)},
             {"trunc",
              of_one(kNumeric, [](const Value& x) { return is_floating(x) ? truncate(x) : x; })},
             {"frac", of_one(kFloating, [](const Value& x) { return x - truncate(x); })},
             {"lerp.Scalar", by_element(kFloating, 0, 1, interpolate)},
             {"lerp.Tensor", by_element(kFloating, 0, 2, interpolate)},
             {"addcmul", by_element(kNumeric, 0, 2,
                                    [](X x) { return x[0] + scaled(x[1], x.call, 3) * x[2]; })},
             {"addcdiv", by_element(kFloating, 0, 2,
                                    [](X x) { return x[0] + scaled(x[1], x.call, 3) / x[2]; })},
             {"sigmoid_backward",
              of_two(kFloating, [](const Value& g, const Value& y) { return g * (1.0 - y) * y; })},
             {"tanh_backward",
              of_two(kFloating, [](const Value& g, const Value& y) { return g * (1.0 - y * y); })},
         });
}

void add_real_functions(Lowerings& table) {
  using X = const Value&;
  const auto real = [](auto formula) { return of_one(Domain::kReal, formula); };
  append(table,
         {
             {"reciprocal", real(+[](X x) { return 1.0 / x; })},
             {"sqrt", real(Op::kSqrt)},
             {"rsqrt", real(Op::kRsqrt)},
             {"exp", real(Op::kExponential)},
             {"exp2", real(+[](X x) { return power(constant(2, x->type), x); })},
             {"expm1", real(Op::kExponentialMinusOne)},
             {"log", real(Op::kLog)},
             {"log1p", real(Op::kLogPlusOne)},
             {"log2", real(+[](X x) { return logarithm(x, 2); })},
             {"log10", real(+[](X x) { return logarithm(x, 10); })},
             {"xlogy.Tensor", of_two(Domain::kReal, times_logarithm)},
             {"sin", real(Op::kSine)},
             {"cos", real(Op::kCosine)},
             {"tan", real(+[](X x) { return unary(Op::kSine, x) / unary(Op::kCosine, x); })},
             {"asin", real(+[](X x) { return binary(Op::kAtan2, x, cosine_from_sine(x)); })},
             {"acos", real(+[](X x) { return binary(Op::kAtan2, cosine_from_sine(x), x); })},
             {"atan", real(+[](X x) { return binary(Op::kAtan2, x, constant(1, x->type)); })},
             {"atan2", of_two(Domain::kReal, Op::kAtan2)},
             {"sinh", real(+[](X x) { return unary(Op::kTanh, x) * hyperbolic_cosine(x); })},
             {"cosh", real(hyperbolic_cosine)},
             {"tanh", real(Op::kTanh)},
             {"logit", by_element(Domain::kReal, 0, 0, log_odds)},
             {"sigmoid", real(Op::kLogistic)},
             {"erf", real(+[](X x) {
                if (x->type == c10::kDouble) throw NotLowered();
                return erf(x);
              })},
         });
}

void add_logic(Lowerings& table) {
  using enum Domain;
  using enum Comparison;
  for (const auto& [name, comparison] :
       {std::pair{"eq", kEq}, {"ne", kNe}, {"ge", kGe}, {"gt", kGt}, {"le", kLe}, {"lt", kLt}}) {
    const Lowering lowering = by_element(
        kExact, 0, 1, [how = comparison](const Operands& x) { return compare(how, x[0], x[1]); });
    for (const char* overload : {".Tensor", ".Scalar"})
      table.emplace_back(std::string(name) + overload, lowering);
  }
  for (const char* name : {"bitwise_left_shift.Tensor", "__lshift__.Tensor", "__lshift__.Scalar",
                           "__ilshift__.Tensor", "__ilshift__.Scalar"})
    table.emplace_back(name, of_two(kBitwise, Op::kShiftLeft));
  for (const char* name : {"bitwise_right_shift.Tensor", "__rshift__.Tensor", "__rshift__.Scalar",
                           "__irshift__.Tensor", "__irshift__.Scalar"})
    table.emplace_back(name, of_two(kBitwise, shift_right));
  append(table,
         {
             {"bitwise_not", of_one(kBitwise, Op::kNot)},
             {"bitwise_and.Tensor", of_two(kBitwise, Op::kAnd)},
             {"bitwise_or.Tensor", of_two(kBitwise, Op::kOr)},
             {"bitwise_xor.Tensor", of_two(kBitwise, Op::kXor)},
             {"logical_not", of_one(kExact, [](const Value& x) { return compare(kEq, x, 0); })},
             {"logical_and", logical(Op::kAnd)},
             {"logical_or", logical(Op::kOr)},
             {"logical_xor", logical(Op::kXor)},
             {"isnan", of_one(kExact, is_nan)},
             {"isposinf", is_infinity(kInfinity)},
             {"isneginf", is_infinity(-kInfinity)},
             {"nan_to_num", by_element(kExact, 0, 0, replace_non_finite)},
             {"where.self",
              by_element(kExact, 1, 2,
                         [](const Operands& x) { return select(x.call.value(0), x[1], x[2]); })},
             {"masked_fill_.Scalar", fill_under_mask},
             {"masked_fill_.Tensor", fill_under_mask},
             {"maximum", of_two(kExact, Op::kMaximum)},
             {"minimum", of_two(kExact, Op::kMinimum)},
             {"clamp_min", of_two(kExact, Op::kMaximum)},
             {"clamp_min.Tensor", of_two(kExact, Op::kMaximum)},
             {"clamp_max", of_two(kExact, Op::kMinimum)},
             {"clamp_max.Tensor", of_two(kExact, Op::kMinimum)},
             {"clamp", by_element(kExact, 0, 2, clamp_between)},
             {"clamp.Tensor", by_element(kExact, 0, 2, clamp_between)},
         });
}

}  // namespace

void add_pointwise_lowerings(Lowerings& table) {
  add_arithmetic(table);
  add_real_functions(table);
  add_logic(table);
}

}  // namespace xlaunch::detail::xla
