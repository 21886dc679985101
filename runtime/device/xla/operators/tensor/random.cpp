// The operators that draw random numbers. The generator is the last argument of each.
#include <ATen/ExpandUtils.h>

#include <cmath>
#include <numbers>

#include "runtime/device/xla/operators/tensor/common.h"
#include "runtime/device/xla/tensors/generator.h"

namespace xlaunch::detail::xla {
namespace {

/// The bits of a float's significand, or of an integer's magnitude.
int digits_of(Type type) {
  if (type == c10::kBool) return 1;
  if (type == c10::kBFloat16) return 8;
  if (type == c10::kHalf) return 11;
  if (type == c10::kFloat) return 24;
  if (type == c10::kDouble) return 53;
  return static_cast<int>(8 * c10::elementSize(type)) - (c10::isSignedType(type) ? 1 : 0);
}

/// uint32 for a count up to 32, and uint64 above it.
Value draw_digits(const Call& call, DimsRef shape, int count) {
  const auto generator = call[call.size() - 1].toOptional<at::Generator>();
  Value bits = draw_bits(generator, shape);
  if (count > 32) {
    bits = binary(Op::kOr,
                  binary(Op::kShiftLeft, convert(bits, c10::kUInt64), constant(32, c10::kUInt64)),
                  convert(draw_bits(generator, shape), c10::kUInt64));
  }
  return binary(Op::kShiftRightLogical, bits, constant((64 - count) % 32, bits->type));
}

/// In [0, 1), at steps that `type` can hold, and in the type that it computes in.
Value draw_unit(const Call& call, DimsRef shape, Type type) {
  const int digits = digits_of(type);
  return convert(draw_digits(call, shape, digits), compute_type(type)) * std::ldexp(1.0, -digits);
}

/// Of rate 1. It is finite and above 0.
Value draw_exponential(const Call& call, DimsRef shape, Type type) {
  const int digits = digits_of(type) - 1;
  return -unary(Op::kLog,
                (convert(draw_digits(call, shape, digits), type) + 0.5) * std::ldexp(1.0, -digits));
}

Type floating_type_of(const at::Tensor& tensor, const char* name) {
  TORCH_CHECK(tensor.is_floating_point(), name, " needs a floating point tensor, but got ",
              tensor.scalar_type());
  return tensor.scalar_type();
}

Results sample_uniform(const Call& call) {
  const Type type = floating_type_of(call.tensor(0), "uniform_");
  const double from = call[1].toDouble();
  const double to = call[2].toDouble();
  TORCH_CHECK(from <= to, "uniform_ expects to return a [from, to) range, but found from=", from,
              " > to=", to);
  const Value unit = draw_unit(call, call.tensor(0).sizes(), type);
  const Value x = convert(unit * number(to - from, unit->type) + number(from, unit->type), type);
  return {select(compare(Comparison::kLt, x, number(to, type)), x,
                 number(from, type))};  // it may round up
}

/// By the Box-Muller transform, with the mean and the deviation at that index and the next.
Value draw_normal(const Call& call, std::size_t mean, DimsRef shape, Type type) {
  const Type working = compute_type(type);
  const Value deviation = call.value(mean + 1, working);
  if (call[mean + 1].isTensor()) {
    require_all(compare(Comparison::kGe, deviation, 0),
                "normal expects all elements of std >= 0.0");
  } else {
    TORCH_CHECK(call[mean + 1].toDouble() >= 0, "normal expects std >= 0.0, but found std ",
                call[mean + 1].toDouble());
  }
  const Value radius = unary(Op::kSqrt, draw_exponential(call, shape, working) * 2.0);
  const Value angle = draw_unit(call, shape, working) * (2 * std::numbers::pi);
  return convert(radius * unary(Op::kCosine, angle) * deviation + call.value(mean, working), type);
}

Results sample_normal(const Call& call) {
  return {
      draw_normal(call, 1, call.tensor(0).sizes(), floating_type_of(call.tensor(0), "normal_"))};
}

/// The mean, the deviation or both are tensors.
Results sample_normal_around(const Call& call) {
  const at::Tensor& first = call.tensor(call[0].isTensor() ? 0 : 1);
  const at::Tensor& last = call.tensor(call[1].isTensor() ? 1 : 0);
  return {draw_normal(call, 0, at::infer_size_dimvector(first.sizes(), last.sizes()),
                      floating_type_of(first, "normal"))};
}

Results sample_exponential(const Call& call) {
  const Type type = compute_type(floating_type_of(call.tensor(0), "exponential_"));
  TORCH_CHECK(call[1].toDouble() > 0,
              "exponential_ expects lambda > 0.0, but found lambda=", call[1].toDouble());
  return {draw_exponential(call, call.tensor(0).sizes(), type) / call.value(1, type)};
}

Results sample_bernoulli(const Call& call) {
  const Value p = call.value(1, c10::kFloat);
  if (call[1].isTensor()) {
    require_all(both(compare(Comparison::kGe, p, 0), compare(Comparison::kLe, p, 1)),
                "bernoulli_ expects all of p to be in [0, 1]");
  } else {
    const double given = call[1].toDouble();
    TORCH_CHECK(given >= 0 && given <= 1,
                "bernoulli_ expects p to be in [0, 1], but got p=", given);
  }
  return {convert(compare(Comparison::kLt, draw_unit(call, call.tensor(0).sizes(), c10::kFloat), p),
                  call.tensor(0).scalar_type())};
}

/// With no `to`, up to the last of the consecutive integers that the type holds.
Results sample_integers(const Call& call, std::int64_t from, std::optional<std::int64_t> to) {
  const Type type = call.tensor(0).scalar_type();
  const bool is_float = c10::isFloatingType(type);
  const std::int64_t largest =
      (INT64_MAX >> (63 - std::min(digits_of(type), 63))) + (is_float ? 1 : 0);
  TORCH_CHECK(!to || from < *to, "random_ expects 'from' to be less than 'to', but got from=", from,
              " >= to=", to.value_or(0));
  const std::int64_t last = to ? *to - 1 : largest;
  const std::int64_t smallest = c10::isSignedType(type) ? -largest - 1 : 0;
  TORCH_CHECK(from <= last && (is_float || (from >= smallest && last <= largest)),
              "the range from ", from, " to ", last, " is out of bounds for ", type);
  // A count of 2^64 wraps to 0.
  const std::uint64_t count =
      static_cast<std::uint64_t>(last) - static_cast<std::uint64_t>(from) + 1;
  Value bits = draw_digits(call, call.tensor(0).sizes(), 64);
  if (count != 0) bits = binary(Op::kRemainder, bits, number(count, c10::kUInt64));
  return {convert(convert(bits + number(from, c10::kUInt64), c10::kLong), type)};
}

Results sample_permutation(const Call& call) {
  const std::int64_t length = call[0].toInt();
  TORCH_CHECK(length >= 0, "n must be non-negative, got ", length);
  return {convert(argsort(draw_digits(call, length, 64), 0, false),
                  call.out_type().value_or(c10::kLong))};
}

/// Each category waits an exponential time at its own rate, and the first to finish is drawn.
Results sample_categories(const Call& call) {
  constexpr std::int64_t kMostWaits = std::int64_t{1} << 28;
  const Type type = compute_type(floating_type_of(call.tensor(0), "multinomial"));
  const Value rates = call.value(0, type);
  const std::int64_t count = call[1].toInt();
  const bool replaces = call[2].toBool() && count > 1;
  const std::int64_t last = rates->rank() - 1;
  TORCH_CHECK(last == 0 || last == 1, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(count > 0, "cannot sample n_sample <= 0 samples");
  TORCH_CHECK(rates->shape[last] >= (replaces ? 1 : count),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  if (replaces && count > kMostWaits / std::max<std::int64_t>(rates->elements(), 1))
    throw NotLowered();
  require_all(both(compare(Comparison::kGe, rates, 0), compare(Comparison::kLt, rates, kInfinity)),
              "multinomial: probability tensor contains either `inf`, `nan` or element < 0");
  require_all(compare(Comparison::kGt, reduce(Op::kMaximum, rates, last), 0),
              "invalid multinomial distribution (sum of probabilities <= 0)");
  Dims shape = rates->shape;
  if (replaces) shape.insert(shape.begin(), count);
  const Value speeds = rates / draw_exponential(call, shape, type);
  if (count == 1) return {position_of(Op::kMaximum, speeds, last)};
  if (!replaces) return {narrow(argsort(speeds, last, true), last, 0, count)};
  const Value winners = position_of(Op::kMaximum, speeds, last + 1);
  shape.pop_back();
  return {last == 0 ? reshape(winners, shape) : transpose(reshape(winners, shape), {1, 0})};
}

}  // namespace

void add_random_lowerings(Lowerings& table) {
  append(table, {
                    {"uniform_", sample_uniform},
                    {"normal_", sample_normal},
                    {"normal.Tensor_float", sample_normal_around},
                    {"normal.float_Tensor", sample_normal_around},
                    {"normal.Tensor_Tensor", sample_normal_around},
                    {"exponential_", sample_exponential},
                    {"bernoulli_.float", sample_bernoulli},
                    {"bernoulli_.Tensor", sample_bernoulli},
                    {"random_", [](const Call& call) { return sample_integers(call, 0, {}); }},
                    {"random_.to",
                     [](const Call& call) { return sample_integers(call, 0, call[1].toInt()); }},
                    {"random_.from",
                     [](const Call& call) {
                       return sample_integers(call, call[1].toInt(),
                                              call[2].toOptional<std::int64_t>());
                     }},
                    {"randperm.generator_out", sample_permutation},
                    {"multinomial", sample_categories},
                });
}

}  // namespace xlaunch::detail::xla
