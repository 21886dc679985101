#include "runtime/device/xla/operators/tensor/special.h"

#include <cmath>

#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {
namespace {

/// The highest power's coefficient comes first.
Value polynomial(const Value& x, c10::ArrayRef<double> coefficients) {
  Value sum = constant(coefficients.front(), x->type);
  for (const double coefficient : coefficients.slice(1)) sum = sum * x + coefficient;
  return sum;
}

Value checked_divisor(const Value& b) {
  if (is_floating(b) || b->elements() == 0) return b;
  if (b->is_splat()) {
    TORCH_CHECK(b->bits != 0, "ZeroDivisionError");
  } else {
    require_all(compare(Comparison::kNe, b, 0), "ZeroDivisionError: an integer was divided by 0");
  }
  return b;
}

/// Where rounding the quotient towards zero rounded it up.
Value was_rounded_up(const Value& remainder, const Value& b) {
  return both(
      compare(Comparison::kNe, remainder, 0),
      binary(Op::kXor, compare(Comparison::kLt, remainder, 0), compare(Comparison::kLt, b, 0)));
}

}  // namespace

Value erf(const Value& x) {
  // A minimax fit of erf(x) / x, with a relative error of 2e-8 up to where fp32 rounds erf to 1.
  constexpr double kSaturation = 3.925;
  const Value square = x * x;
  const Value above = polynomial(square, {2.046022306e-06, 2.848447419e-04, 3.772594846e-03,
                                          5.276943687e-02, 1.905947715e-01, 1.128379146});
  const Value below = polynomial(square, {3.804778505e-05, 1.163868996e-03, 1.498328731e-02,
                                          1.141831455e-01, 5.022429487e-01, 1.0});
  const Value one = constant(1, x->type);
  const Value fitted =
      select(compare(Comparison::kGt, square, kSaturation * kSaturation), x, x * above / below);
  return binary(Op::kMinimum, binary(Op::kMaximum, fitted, constant(-1, x->type)), one);
}

Value logarithm(const Value& x, double base) {
  const Value near = unary(Op::kLog, x) / std::log(base);
  const Value whole = unary(Op::kRoundNearestEven, near);
  const Value back = binary(Op::kPower, constant(base, x->type), whole);
  return select(compare(Comparison::kEq, back, x), whole, near);
}

Value power(const Value& base, const Value& exponent) {
  if (is_floating(base)) return binary(Op::kPower, base, exponent);
  // XLA's is wrong for large and negative exponents of -1, 0 and 1, where only the parity matters.
  const Value wide = convert(base, c10::kLong);
  const Value is_unit = both(compare(Comparison::kGe, wide, -1), compare(Comparison::kLe, wide, 1));
  const Value parity = 2.0 - binary(Op::kAnd, exponent, constant(1, exponent->type));
  return binary(Op::kPower, base,
                select(both(is_unit, compare(Comparison::kNe, exponent, 0)), parity, exponent));
}

Value truncate(const Value& x) {
  return select(compare(Comparison::kLt, x, 0), unary(Op::kCeil, x), unary(Op::kFloor, x));
}

Value truncated_quotient(const Value& a, const Value& b) {
  return is_floating(a) ? truncate(a / b) : a / checked_divisor(b);
}

Value truncated_remainder(const Value& a, const Value& b) {
  return binary(Op::kRemainder, a, checked_divisor(b));
}

Value floored_quotient(const Value& a, const Value& b) {
  const Value remainder = truncated_remainder(a, b);
  const Value excess = convert(was_rounded_up(remainder, b), a->type);
  if (!is_floating(a)) return a / b - excess;
  // Flooring a / b would disagree with the remainder wherever that quotient rounds to a whole.
  const Value whole = unary(Op::kRoundNearestEven, (a - remainder) / b - excess);
  return select(compare(Comparison::kEq, b, 0), a / b, whole);
}

Value floored_remainder(const Value& a, const Value& b) {
  const Value remainder = truncated_remainder(a, b);
  return select(was_rounded_up(remainder, b), remainder + b, remainder);
}

}  // namespace xlaunch::detail::xla
