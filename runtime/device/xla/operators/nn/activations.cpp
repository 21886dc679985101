#include <numbers>

#include "runtime/device/xla/operators/nn/common.h"
#include "runtime/device/xla/operators/tensor/special.h"
#include "runtime/device/xla/tensors/generator.h"

namespace xlaunch::detail::xla::nn {
namespace {

/// Of an operator whose first argument is `x`.
Lowering activation(Value (*formula)(const Value& x, const Call&)) {
  return [formula](const Call& call) -> Results {
    const at::Tensor& input = call.tensor(0);
    return {result_like(formula(widened(input), call), input)};
  };
}

/// For the few that also take integers.
Lowering clamping(Value (*formula)(const Value& x, const Call&)) {
  return [formula](const Call& call) -> Results {
    const at::Tensor& input = call.tensor(0);
    TORCH_CHECK(input.scalar_type() != at::kBool, "Boolean inputs not supported for activations");
    return {result_like(formula(call.value(0, compute_type(input.scalar_type())), call), input)};
  };
}

/// Of an operator whose first argument is the gradient.
Lowering backward(Value (*formula)(const Value& grad, const Value& x, const Call&),
                  std::size_t input_at = 1) {
  return [formula, input_at](const Call& call) -> Results {
    const at::Tensor& input = call.tensor(input_at);
    const Value x = widened(input);
    return {result_like(formula(call.value(0, x->type), x, call), input)};
  };
}

Value is_positive(const Value& x) { return is_below(zero_like(x), x); }
Value exp(const Value& x) { return unary(Op::kExponential, x); }
Value softplus(const Value& x) { return unary(Op::kLogPlusOne, exp(x)); }
Value relu6_of_shifted(const Value& x) { return at_most(at_least(x + 3.0, 0), 6); }

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

bool is_tanh_form(const c10::IValue& approximate) {
  const std::string& name = approximate.toStringRef();
  TORCH_CHECK(name == "none" || name == "tanh",
              "approximate argument must be either none or tanh.");
  return name == "tanh";
}

Value gelu_tanh(const Value& x) {
  return unary(Op::kTanh, (x + x * x * x * kGeluCubic) * kSqrtTwoOverPi);
}

Value gelu(const Value& x, const Call& call) {
  return x * (((is_tanh_form(call[1]) ? gelu_tanh(x) : erf(x * kSqrtHalf)) + 1.0) * 0.5);
}

Value gelu_backward(const Value& grad, const Value& x, const Call& call) {
  const bool is_tanh = is_tanh_form(call[2]);
  const Value curve = is_tanh ? gelu_tanh(x) : erf(x * kSqrtHalf);
  const Value slope =
      is_tanh ? (1.0 - curve * curve) * (x * x * (3 * kGeluCubic) + 1.0) : exp(x * x * -0.5);
  return grad * ((curve + 1.0) * 0.5 + x * slope * (kSqrtTwoOverPi / 2));
}

Value elu(const Value& x, const Call& call) {
  const Value below = unary(Op::kExponentialMinusOne, x * call.value(3, x->type));
  return select(is_positive(x), x, below * call.value(1, x->type)) * call.value(2, x->type);
}

Value elu_backward(const Value& grad, const Value& x, const Call& call) {
  const bool is_result = call[4].toBool();
  TORCH_CHECK(!is_result || call[1].toScalar().toDouble() >= 0,
              "In-place elu backward calculation is triggered with a negative slope which is not "
              "supported; call the out-of-place version instead.");
  const Value scale = call.value(2, x->type);
  const Value input_scale = call.value(3, x->type);
  const Value depth = call.value(1, x->type) * scale;
  const Value below = input_scale * (is_result ? x + depth : depth * exp(x * input_scale));
  return grad * select(is_positive(x), scale, below);
}

Value leaky_relu_backward(const Value& grad, const Value& x, const Call& call) {
  TORCH_CHECK(!call[3].toBool() || call[2].toScalar().toDouble() >= 0,
              "In-place leakyReLu backward calculation is triggered with a negative slope which is "
              "not supported; call the out-of-place version instead.");
  return select(is_positive(x), grad, grad * call.value(2, x->type));
}

Results log_sigmoid(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  const Value x = widened(input);
  // The second result is scratch space that only the CPU's kernel uses.
  return {rounded(at_most(x, 0) - softplus(-unary(Op::kAbs, x)), input),
          constant(0, input.scalar_type(), {0})};
}

Results prelu_backward(const Call& call) {
  const Value grad = widened(call.tensor(0));
  const Value x = widened(call.tensor(1));
  const Value passes = is_positive(x);
  return {result_like(select(passes, grad, grad * call.value(2, x->type)), call.tensor(1)),
          rounded(select(passes, zero_like(x), grad * x), call.tensor(2))};
}

struct GluHalves {
  std::int64_t dimension;
  Value linear;
  Value gate;
};

GluHalves glu_halves(const Value& x, const c10::IValue& dim) {
  TORCH_CHECK(x->rank() > 0, "glu does not support 0-dimensional tensors");
  const std::int64_t dimension = c10::maybe_wrap_dim(dim.toInt(), x->rank());
  const std::int64_t size = x->shape[dimension];
  TORCH_CHECK(size % 2 == 0, "Halving dimension must be even, but dimension ", dimension,
              " is size ", size);
  return {dimension, narrow(x, dimension, 0, size / 2),
          sigmoid(narrow(x, dimension, size / 2, size / 2))};
}

Results dropout(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  const double rate = call[1].toDouble();
  TORCH_CHECK(rate >= 0 && rate <= 1, "dropout probability has to be between 0 and 1, but got ",
              rate);
  if (call.has(2) && !call[2].toBool())
    return {result_like(read(input), input), constant(true, at::kBool, input.sizes())};
  const Value x = widened(input);
  const Value bits = draw_bits(std::nullopt, x->shape);
  const auto lowest_kept = static_cast<std::int64_t>(std::min(rate * 0x1p32, 0x1p32 - 1));
  const Value kept = is_at_most(number(lowest_kept, bits->type), bits);
  const Value scale = number(rate == 1 ? 0 : 1 / (1 - rate), x->type);
  const Result dropped = result_like(x * zero_unless(kept, scale), input);
  return {dropped, {kept, dropped.strides}};
}

}  // namespace

void add_activations(Lowerings& table) {
  using X = const Value&;
  using C = const Call&;
  const Lowerings rows = {
      {"relu", clamping([](X x, C) { return binary(Op::kMaximum, x, zero_like(x)); })},
      {"threshold", clamping([](X x, C call) {
         return select(is_at_most(x, call.value(1, x->type)), call.value(2, x->type), x);
       })},
      {"threshold_backward", backward([](X grad, X x, C call) {
         return select(is_at_most(x, call.value(2, x->type)), zero_like(x), grad);
       })},
      {"hardtanh", clamping([](X x, C call) {
         return binary(Op::kMinimum, binary(Op::kMaximum, x, call.value(1, x->type)),
                       call.value(2, x->type));
       })},
      {"hardtanh_backward", backward([](X grad, X x, C call) {
         const Value is_clamped =
             either(is_at_most(x, call.value(2, x->type)), is_at_most(call.value(3, x->type), x));
         return select(is_clamped, zero_like(x), grad);
       })},
      {"gelu", activation(gelu)},
      {"gelu_backward", backward(gelu_backward)},
      {"silu", activation([](X x, C) { return x * sigmoid(x); })},
      {"silu_backward", backward([](X grad, X x, C) {
         const Value gate = sigmoid(x);
         return grad * gate * (x * (1.0 - gate) + 1.0);
       })},
      {"mish", activation([](X x, C) { return x * unary(Op::kTanh, softplus(x)); })},
      {"mish_backward", backward([](X grad, X x, C) {
         const Value gate = unary(Op::kTanh, softplus(x));
         return grad * (gate + x * sigmoid(x) * (1.0 - gate * gate));
       })},
      {"leaky_relu", activation([](X x, C call) {
         return select(is_positive(x), x, x * call.value(1, x->type));
       })},
      {"leaky_relu_backward", backward(leaky_relu_backward)},
      {"_prelu_kernel", activation([](X x, C call) {
         TORCH_CHECK(call.tensor(0).dtype() == call.tensor(1).dtype(),
                     "prelu: Type promoting not supported. Got ", call.tensor(0).dtype(), " and ",
                     call.tensor(1).dtype());
         return select(is_positive(x), x, x * call.value(1, x->type));
       })},
      {"_prelu_kernel_backward", prelu_backward},
      {"elu", activation(elu)},
      {"elu_backward", backward(elu_backward, 5)},
      {"hardsigmoid", activation([](X x, C) { return relu6_of_shifted(x) / 6.0; })},
      {"hardsigmoid_backward", backward([](X grad, X x, C) {
         return zero_unless(is_below(unary(Op::kAbs, x), constant(3, x->type)), grad / 6.0);
       })},
      {"hardswish", activation([](X x, C) { return x * relu6_of_shifted(x) / 6.0; })},
      {"hardswish_backward", backward([](X grad, X x, C) {
         return select(is_at_most(x, constant(-3, x->type)), zero_like(x),
                       select(is_below(x, constant(3, x->type)), grad * (x / 3.0 + 0.5), grad));
       })},
      {"softplus", activation([](X x, C call) {
         const Value beta = call.value(1, x->type);
         const Value scaled = x * beta;
         return select(is_below(call.value(2, x->type), scaled), x, softplus(scaled) / beta);
       })},
      {"softplus_backward", backward([](X grad, X x, C call) {
         const Value scaled = x * call.value(2, x->type);
         return select(is_below(call.value(3, x->type), scaled), grad, grad * sigmoid(scaled));
       })},
      {"log_sigmoid_forward", log_sigmoid},
      {"log_sigmoid_backward", backward([](X grad, X x, C) { return grad * sigmoid(-x); })},
      {"glu", activation([](X x, C call) {
         const GluHalves halves = glu_halves(x, call[1]);
         return halves.linear * halves.gate;
       })},
      {"glu_backward", backward([](X grad, X x, C call) {
         const auto [dimension, linear, gate] = glu_halves(x, call[2]);
         const Value gated = grad * gate;
         return concatenate({gated, gated * linear * (1.0 - gate)}, dimension);
       })},
      {"native_dropout", dropout},
      {"native_dropout_backward", activation([](X grad, C call) {
         return grad * zero_unless(call.value(1, at::kBool), call.value(2, grad->type));
       })},
  };
  table.insert(table.end(), rows.begin(), rows.end());
}

}  // namespace xlaunch::detail::xla::nn
