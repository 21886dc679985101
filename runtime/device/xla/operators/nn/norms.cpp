#include "runtime/device/xla/operators/nn/common.h"

// As with CUDA, the statistics that are saved for backward are fp32 for 16-bit inputs.
namespace xlaunch::detail::xla::nn {
namespace {

double count_over(const Value& x, DimsRef dimensions) {
  std::int64_t count = 1;
  for (const std::int64_t dimension : dimensions) count *= x->shape[dimension];
  return static_cast<double>(count);
}

Value mean_over(const Value& x, DimsRef dimensions) {
  return reduce(Op::kAdd, x, dimensions, true) / count_over(x, dimensions);
}

Value inverse_deviation(const Value& variance, const c10::IValue& epsilon) {
  return unary(Op::kRsqrt, variance + epsilon.toDouble());
}

struct Normalized {
  Value y;
  Value mean;
  Value variance;
  Value rstd;
};

Normalized normalize(const Value& x, DimsRef dimensions, const c10::IValue& epsilon) {
  const Value mean = mean_over(x, dimensions);
  const Value centered = x - mean;
  const Value variance = mean_over(centered * centered, dimensions);
  const Value rstd = inverse_deviation(variance, epsilon);
  return {centered * rstd, mean, variance, rstd};
}

/// The gradient of `normalize`'s input, but for the factor `rstd`.
Value normalize_backward(const Value& grad, const Value& y, DimsRef dimensions) {
  return grad - mean_over(grad, dimensions) - y * mean_over(grad * y, dimensions);
}

/// A weight, bias or statistic in that shape, or null if it was not given.
Value operand(const Call& call, std::size_t index, const Value& x, DimsRef shape) {
  if (!call.has(index)) return {};
  TORCH_CHECK(call.tensor(index).numel() == c10::multiply_integers(shape),
              "expected a norm's weight, bias or statistic to have ", c10::multiply_integers(shape),
              " elements, but got shape ", call.tensor(index).sizes());
  return reshape(call.value(index, x->type), shape);
}

Value weighted(const Value& x, const Value& weight) { return weight ? x * weight : x; }

/// The bias follows the weight among the arguments.
Value affine(const Value& y, const Call& call, std::size_t weight_at, DimsRef shape) {
  const Value scaled = weighted(y, operand(call, weight_at, y, shape));
  return call.has(weight_at + 1) ? scaled + operand(call, weight_at + 1, y, shape) : scaled;
}

/// Adds the gradients of the weight and the bias, if the last argument asks for them.
Results with_affine_gradients(const Result& of_input, const Value& grad, const Value& y,
                              DimsRef summed, const at::Tensor& like, DimsRef shape,
                              const Call& call) {
  const auto wanted = call[call.size() - 1].toListRef();
  const auto sum = [&](const Value& x) {
    return rounded(reshape(reduce(Op::kAdd, x, summed), shape), like);
  };
  return {wanted[0].toBool() ? of_input : Result(), wanted[1].toBool() ? sum(grad * y) : Value(),
          wanted[2].toBool() ? sum(grad) : Value()};
}

const at::Tensor& weight_or_input(const Call& call, std::size_t weight_at) {
  return call.tensor(call.has(weight_at) ? weight_at : 1);
}

/// The first of the dimensions that a layer norm covers.
std::int64_t first_normalized(const Value& x, DimsRef shape) {
  const std::int64_t first = x->rank() - std::ssize(shape);
  TORCH_CHECK(!shape.empty() && first >= 0 && DimsRef(x->shape).slice(first) == shape,
              "Given normalized_shape=", shape,
              ", expected input with those last dimensions, but "
              "got input of size",
              DimsRef(x->shape));
  return first;
}

Results layer_norm(const Call& call) {
  const Value x = widened(call.tensor(0));
  const Dims shape = call.dims(1);
  const Normalized normalized =
      normalize(x, dimensions_between(first_normalized(x, shape), x->rank()), call[4]);
  return {rounded(affine(normalized.y, call, 2, shape), call.tensor(0)), normalized.mean,
          normalized.rstd};
}

Results layer_norm_backward(const Call& call) {
  const Value x = widened(call.tensor(1));
  const Value grad = call.value(0, x->type);
  const Dims shape = call.dims(2);
  const std::int64_t first = first_normalized(x, shape);
  const Value rstd = call.value(4, x->type);
  const Value y = (x - call.value(3, x->type)) * rstd;
  const Value of_input = rstd * normalize_backward(weighted(grad, operand(call, 5, x, shape)), y,
                                                   dimensions_between(first, x->rank()));
  return with_affine_gradients(rounded(of_input, call.tensor(1)), grad, y,
                               dimensions_between(0, first),
                               weight_or_input(call, call.has(5) ? 5 : 6), shape, call);
}

Dims channel_shape(const Value& x) {
  TORCH_CHECK(x->rank() >= 2, "batch norm expects at least 2 dimensions, but got ", x->rank());
  Dims shape(x->rank(), 1);
  shape[1] = x->shape[1];
  return shape;
}

/// One form has no running statistics, so the last three arguments are counted from the end.
Results batch_norm(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  const Value x = widened(input);
  const Dims shape = channel_shape(x);
  const c10::IValue& epsilon = call[call.size() - 1];
  const bool takes_statistics = call.size() == 8;
  const Value running_mean = takes_statistics ? operand(call, 3, x, shape) : Value();
  const Value running_variance = takes_statistics ? operand(call, 4, x, shape) : Value();
  const auto output = [&](const Value& y) {
    return image_result(rounded(affine(y, call, 1, shape), input), is_channels_last(input));
  };
  if (const bool is_training = call[call.size() - 3].toBool(); !is_training) {
    TORCH_CHECK(running_mean && running_variance,
                "running_mean and running_var must be defined in evaluation mode");
    const Value unsaved = constant(0, x->type, {0});
    return {output((x - running_mean) * inverse_deviation(running_variance, epsilon)), unsaved,
            unsaved};
  }
  const Dims dimensions = dimensions_but(1, x->rank());
  const Normalized batch = normalize(x, dimensions, epsilon);
  const auto flat = [&](const Value& statistic) { return reshape(statistic, {shape[1]}); };
  Results results = {output(batch.y), flat(batch.mean), flat(batch.rstd)};
  const Value momentum = call.value(call.size() - 2, x->type);
  const auto follow = [&](std::size_t index, const Value& running, const Value& now) {
    if (running) write(call.tensor(index), flat(running * (1.0 - momentum) + now * momentum));
  };
  const double count = count_over(x, dimensions);
  follow(3, running_mean, batch.mean);
  follow(4, running_variance, batch.variance * (count / (count - 1)));
  return results;
}

Results batch_norm_backward(const Call& call) {
  const at::Tensor& input = call.tensor(1);
  const Value x = widened(input);
  const Value grad = call.value(0, x->type);
  const Dims shape = channel_shape(x);
  const Dims dimensions = dimensions_but(1, x->rank());
  const bool is_training = call[7].toBool();
  const Value mean = operand(call, is_training ? 5 : 3, x, shape);
  const Value spread = operand(call, is_training ? 6 : 4, x, shape);
  TORCH_CHECK(mean && spread, "batch norm's backward needs the statistics that its forward used");
  const Value rstd = is_training ? spread : inverse_deviation(spread, call[8]);
  const Value y = (x - mean) * rstd;
  // The weight comes last, so that the sums here are the ones that the other gradients need.
  const Value of_input = (is_training ? normalize_backward(grad, y, dimensions) : grad) *
                         weighted(rstd, operand(call, 2, x, shape));
  return with_affine_gradients(image_result(rounded(of_input, input), is_channels_last(input)),
                               grad, y, dimensions, weight_or_input(call, 2), {shape[1]}, call);
}

/// As batch, group, channel and position, from the four sizes that start at that argument.
Value in_groups(const at::Tensor& tensor, const Call& call, std::size_t sizes_at) {
  const std::int64_t channels = call[sizes_at + 1].toInt();
  const std::int64_t groups = call[sizes_at + 3].toInt();
  TORCH_CHECK(groups > 0 && channels % groups == 0, "Expected number of channels in input to be ",
              "divisible by num_groups, but got ", channels, " and ", groups);
  return reshape(widened(tensor),
                 {call[sizes_at].toInt(), groups, channels / groups, call[sizes_at + 2].toInt()});
}

Result ungrouped(const Value& x, const at::Tensor& input) {
  return image_result(reshape(rounded(x, input), input.sizes()), is_channels_last(input));
}

Results group_norm(const Call& call) {
  const Value x = in_groups(call.tensor(0), call, 3);
  const Normalized normalized = normalize(x, {2, 3}, call[7]);
  const DimsRef saved = DimsRef(x->shape).slice(0, 2);
  return {ungrouped(affine(normalized.y, call, 1, {x->shape[1], x->shape[2], 1}), call.tensor(0)),
          reshape(normalized.mean, saved), reshape(normalized.rstd, saved)};
}

Results group_norm_backward(const Call& call) {
  const Value x = in_groups(call.tensor(1), call, 5);
  const Value grad = in_groups(call.tensor(0), call, 5);
  const Dims saved = {x->shape[0], x->shape[1], 1, 1};
  const Value rstd = operand(call, 3, x, saved);
  const Value y = (x - operand(call, 2, x, saved)) * rstd;
  const Value weight = operand(call, 4, x, {x->shape[1], x->shape[2], 1});
  const Value of_input = rstd * normalize_backward(weighted(grad, weight), y, {2, 3});
  return with_affine_gradients(ungrouped(of_input, call.tensor(1)), grad, y, {0, 3},
                               weight_or_input(call, 4), {call[6].toInt()}, call);
}

/// Over all dimensions but the one that the last argument names.
Value sum_for_each_slice(const Value& x, const Call& call) {
  const std::int64_t kept = c10::maybe_wrap_dim(call[call.size() - 1].toInt(), x->rank(), false);
  return reduce(Op::kAdd, x, dimensions_but(kept, x->rank()), true);
}

Results weight_norm(const Call& call) {
  const Value v = widened(call.tensor(0));
  const Value norms = unary(Op::kSqrt, sum_for_each_slice(v * v, call));
  return {rounded(v * (operand(call, 1, v, norms->shape) / norms), call.tensor(0)),
          reshape(norms, call.tensor(1).sizes())};
}

Results weight_norm_backward(const Call& call) {
  const Value v = widened(call.tensor(1));
  const Value grad = call.value(0, v->type);
  const Value overlap = sum_for_each_slice(grad * v, call);
  const Value norms = operand(call, 3, v, overlap->shape);
  const Value of_g = overlap / norms;
  const Value of_v = (grad - v * (of_g / norms)) * (operand(call, 2, v, norms->shape) / norms);
  return {rounded(of_v, call.tensor(1)),
          rounded(reshape(of_g, call.tensor(2).sizes()), call.tensor(2))};
}

}  // namespace

void add_norms(Lowerings& table) {
  table.emplace_back("native_layer_norm", layer_norm);
  table.emplace_back("native_layer_norm_backward", layer_norm_backward);
  table.emplace_back("native_batch_norm", batch_norm);
  table.emplace_back("_native_batch_norm_legit", batch_norm);
  table.emplace_back("_native_batch_norm_legit.no_stats", batch_norm);
  table.emplace_back("native_batch_norm_backward", batch_norm_backward);
  table.emplace_back("native_group_norm", group_norm);
  table.emplace_back("native_group_norm_backward", group_norm_backward);
  table.emplace_back("_weight_norm_interface", weight_norm);
  table.emplace_back("_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace xlaunch::detail::xla::nn
