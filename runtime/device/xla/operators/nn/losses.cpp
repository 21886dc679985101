#include <ATen/core/Reduction.h>

#include "runtime/device/xla/operators/nn/common.h"

namespace xlaunch::detail::xla::nn {
namespace {

Value total(const Value& x) { return reduce(Op::kAdd, x, dimensions_between(0, x->rank())); }

Value divided_for(std::int64_t reduction, const Value& x, const Value& losses) {
  return reduction == at::Reduction::Mean ? x / static_cast<double>(losses->elements()) : x;
}

/// Of an input, a target, and the call's arguments from the one after the target.
using LossFormula = Value (*)(const Value& x, const Value& target, const Call&, std::size_t rest);

/// Adds a loss that is taken by element, and its backward, which has the gradient before the same
/// arguments.
void add_loss(Lowerings& table, const std::string& name, LossFormula loss, LossFormula slope,
              std::size_t reduction_at = 2) {
  table.emplace_back(name, [=](const Call& call) -> Results {
    const Type type = c10::promoteTypes(call.tensor(0).scalar_type(), call.tensor(1).scalar_type());
    TORCH_CHECK(c10::isFloatingType(type), name, " is not implemented for ", type);
    const Value losses =
        loss(call.value(0, compute_type(type)), call.value(1, compute_type(type)), call, 2);
    const std::int64_t reduction = call[reduction_at].toInt();
    if (reduction != at::Reduction::None)
      return {convert(divided_for(reduction, total(losses), losses), type)};
    return {Result(convert(losses, type), result_like(losses, call.tensor(0)).strides)};
  });
  table.emplace_back(name + "_backward", [=](const Call& call) -> Results {
    const Value grad = widened(call.tensor(0));
    const Value slopes = slope(call.value(1, grad->type), call.value(2, grad->type), call, 3);
    return {rounded(slopes * divided_for(call[reduction_at + 1].toInt(), grad, slopes),
                    call.tensor(call.tensor(1).is_floating_point() ? 1 : 0))};
  });
}

Value squared_error(const Value& x, const Value& target, const Call& /*call*/,
                    std::size_t /*rest*/) {
  const Value error = x - target;
  return error * error;
}

Value squared_error_slope(const Value& x, const Value& target, const Call& /*call*/,
                          std::size_t /*rest*/) {
  return (x - target) * 2.0;
}

Value smooth_l1(const Value& x, const Value& target, const Call& call, std::size_t rest) {
  TORCH_CHECK(call[rest + 1].toDouble() >= 0,
              "smooth_l1_loss does not support negative values for beta.");
  const Value beta = call.value(rest + 1, x->type);
  const Value error = unary(Op::kAbs, x - target);
  return select(is_below(error, beta), error * error * 0.5 / beta, error - beta * 0.5);
}

Value smooth_l1_slope(const Value& x, const Value& target, const Call& call, std::size_t rest) {
  const Value beta = call.value(rest + 1, x->type);
  const Value error = x - target;
  return select(is_below(unary(Op::kAbs, error), beta), error / beta, unary(Op::kSign, error));
}

Value huber(const Value& x, const Value& target, const Call& call, std::size_t rest) {
  TORCH_CHECK(call[rest + 1].toDouble() > 0,
              "huber_loss does not support non-positive values for delta.");
  return smooth_l1(x, target, call, rest) * call.value(rest + 1, x->type);
}

Value huber_slope(const Value& x, const Value& target, const Call& call, std::size_t rest) {
  return smooth_l1_slope(x, target, call, rest) * call.value(rest + 1, x->type);
}

Value times_weight(const Value& x, const Call& call, std::size_t weight_at) {
  return call.has(weight_at) ? x * call.value(weight_at, x->type) : x;
}

Value binary_cross_entropy(const Value& x, const Value& target, const Call& call,
                           std::size_t rest) {
  TORCH_CHECK(x->shape == target->shape, "Using a target size (", DimsRef(target->shape),
              ") that is different to the input size (", DimsRef(x->shape), ")");
  const auto is_probability = [](const Value& p) {
    return both(is_at_most(zero_like(p), p), is_at_most(p, constant(1, p->type)));
  };
  require_all(both(is_probability(x), is_probability(target)),
              "all elements of binary_cross_entropy's input and target should be between 0 and 1");
  constexpr double kLowestLog = -100;  // as in libtorch
  return times_weight((target - 1.0) * at_least(unary(Op::kLogPlusOne, -x), kLowestLog) -
                          target * at_least(unary(Op::kLog, x), kLowestLog),
                      call, rest);
}

Value binary_cross_entropy_slope(const Value& x, const Value& target, const Call& call,
                                 std::size_t rest) {
  constexpr double kEpsilon = 1e-12;  // as in libtorch
  return times_weight((x - target) / at_least((1.0 - x) * x, kEpsilon), call, rest);
}

/// Comparing with every class fuses with the softmax around it, which a gather or scatter would
/// not.
struct Targets {
  std::int64_t class_dimension;
  Value is_chosen;  // in the shape of the input
  // These have 1 for the classes' dimension.
  Value is_valid;
  Value weights;  // 0 where ignored
};

/// From the input at that argument, and the target, weight, reduction and ignored index after it.
Targets targets_of(const Call& call, std::size_t input_at) {
  const at::Tensor& input = call.tensor(input_at);
  const at::Tensor& target = call.tensor(input_at + 1);
  TORCH_CHECK(input.dim() > 0, "nll_loss expects an input with at least 1 dimension");
  TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
              "expected target dtype to be Long or Byte, but got ", target.scalar_type());
  const std::int64_t dimension = input.dim() == 1 ? 0 : 1;
  const std::int64_t classes = input.size(dimension);
  Dims shape(input.sizes());
  shape.erase(shape.begin() + dimension);
  TORCH_CHECK(target.sizes() == DimsRef(shape) || (shape.empty() && target.numel() == 1),
              "size mismatch (got input: ", input.sizes(), ", target: ", target.sizes(), ")");
  shape.insert(shape.begin() + dimension, 1);

  const Value labels = reshape(call.value(input_at + 1, at::kLong), shape);
  const Value is_ignored = is_equal(labels, constant(call[input_at + 4].toInt(), at::kLong));
  const Value wanted = select(is_ignored, constant(-1, at::kInt), convert(labels, at::kInt));
  const Value is_chosen = is_equal(iota(at::kInt, input.sizes(), dimension), wanted);
  const Type type = compute_type(input.scalar_type());
  Value weights = convert(unary(Op::kNot, is_ignored), type);
  if (call.has(input_at + 2)) {
    TORCH_CHECK(call.tensor(input_at + 2).numel() == classes,
                "weight tensor should be defined either for all ", classes,
                " classes or no classes but got weight tensor of shape: ",
                call.tensor(input_at + 2).sizes());
    const Value by_class = along(call.value(input_at + 2, type), dimension, input.dim());
    weights = reduce(Op::kAdd, zero_unless(is_chosen, by_class), {dimension}, true);
  }
  return {dimension, is_chosen, either(is_ignored, is_index_below(labels, classes)), weights};
}

Results nll_loss(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  const Targets targets = targets_of(call, 0);
  require_all(targets.is_valid, "a target of nll_loss or cross_entropy is out of bounds");
  const Value chosen =
      reduce(Op::kAdd, zero_unless(targets.is_chosen, widened(input)), {targets.class_dimension});
  Value loss = -chosen * reshape(targets.weights, chosen->shape);
  const Value total_weight = total(targets.weights);
  const std::int64_t reduction = call[3].toInt();
  if (reduction != at::Reduction::None) loss = total(loss);
  if (reduction == at::Reduction::Mean) loss = loss / total_weight;
  return {rounded(loss, input), rounded(total_weight, input)};
}

Results nll_loss_backward(const Call& call) {
  const Targets targets = targets_of(call, 1);
  const std::int64_t reduction = call[4].toInt();
  Value grad = widened(call.tensor(0));
  if (reduction == at::Reduction::None) grad = reshape(grad, targets.weights->shape);
  if (reduction == at::Reduction::Mean) grad = grad / call.value(6, grad->type);
  return {rounded(zero_unless(targets.is_chosen, -grad * targets.weights), call.tensor(1))};
}

}  // namespace

void add_losses(Lowerings& table) {
  add_loss(table, "mse_loss", squared_error, squared_error_slope);
  add_loss(table, "smooth_l1_loss", smooth_l1, smooth_l1_slope);
  add_loss(table, "huber_loss", huber, huber_slope);
  add_loss(table, "binary_cross_entropy", binary_cross_entropy, binary_cross_entropy_slope, 3);
  for (const std::string name : {"nll_loss", "nll_loss2d"}) {
    table.emplace_back(name + "_forward", nll_loss);
    table.emplace_back(name + "_backward", nll_loss_backward);
  }
}

}  // namespace xlaunch::detail::xla::nn
