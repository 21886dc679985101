#include "runtime/device/xla/operators/nn/common.h"

// Adaptive pooling and upsampling multiply each side of an image by a matrix, as JAX's resizing
// does. Their gradients multiply by its transpose, and so need no scatter.
namespace xlaunch::detail::xla::nn {
namespace {

struct Resize {
  std::int64_t from;
  std::int64_t to;
  Type type;
  double scale = 0;  // as the caller gave it, if it did
  bool aligns_corners = false;

  Value targets(Type as) const { return iota(as, {to, from}, 0); }
  Value sources(Type as) const { return iota(as, {to, from}, 1); }
  double step() const {
    return scale > 0 ? 1 / scale : static_cast<double>(from) / static_cast<double>(to);
  }
};

/// How much of each source goes to each target.
using Weights = Value (*)(const Resize&);

Value overlap_weights(const Resize& resize) {
  const Value from = constant(resize.from, at::kLong);
  const Value to = constant(resize.to, at::kLong);
  const Value target = resize.targets(at::kLong) * from;
  const Value source = resize.sources(at::kLong) * to;
  const Value overlaps =
      convert(both(is_below(target, source + to), is_below(source, target + from)), resize.type);
  return overlaps / reduce(Op::kAdd, overlaps, {1}, true);
}

Value nearest_weights(const Resize& resize) {
  // libtorch finds the source in fp32, whatever the image's type.
  const Value position = unary(Op::kFloor, resize.targets(at::kFloat) * resize.step());
  return convert(
      is_equal(at_most(position, static_cast<double>(resize.from - 1)), resize.sources(at::kFloat)),
      resize.type);
}

Value linear_weights(const Resize& resize) {
  const Value target = resize.targets(resize.type);
  const auto last = static_cast<double>(resize.from - 1);
  Value position = target;
  if (resize.aligns_corners) {
    position = target * (resize.to > 1 ? last / static_cast<double>(resize.to - 1) : 0);
  } else if (resize.from != resize.to) {
    position = at_most(at_least((target + 0.5) * resize.step() - 0.5, 0), last);
  }
  return at_least(1.0 - unary(Op::kAbs, position - resize.sources(resize.type)), 0);
}

struct Resampling {
  Weights weights;
  std::int64_t sides;
  bool has_scales = false;   // as its last arguments
  bool has_corners = false;  // before those
};

/// `sizes` ends with those of the result's sides.
Results resample(const Resampling& how, const Call& call, DimsRef sizes, bool is_backward) {
  const at::Tensor& input = call.tensor(0);
  if (!input.is_floating_point()) throw NotLowered();
  TORCH_CHECK((input.dim() == how.sides + 1 || input.dim() == how.sides + 2) &&
                  std::ssize(sizes) >= how.sides,
              "cannot resize ", how.sides, " sides of a tensor of size ", input.sizes(), " to ",
              sizes);
  Value x = widened(input);
  const std::int64_t first = x->rank() - how.sides;
  const std::size_t scales_at = call.size() - how.sides;
  // Each product takes the first side, and puts it last.
  for (std::int64_t side = 0; side < how.sides; ++side) {
    Resize resize{x->shape[first], sizes[sizes.size() - how.sides + side], x->type};
    if (is_backward) std::swap(resize.from, resize.to);
    TORCH_CHECK(resize.from > 0 && resize.to >= 0, "cannot resize a tensor of size ", input.sizes(),
                " to ", sizes);
    if (how.has_scales && call.has(scales_at + side))
      resize.scale = call[scales_at + side].toDouble();
    resize.aligns_corners = how.has_corners && call[scales_at - 1].toBool();
    x = dot(x, how.weights(resize), {{}, {}, {first}, {is_backward ? 0 : 1}});
  }
  return {image_result(rounded(x, input), is_channels_last(input))};
}

void add_resize(Lowerings& table, const std::string& name, const Resampling& how) {
  table.emplace_back(name,
                     [how](const Call& call) { return resample(how, call, call.dims(1), false); });
  table.emplace_back(name + "_backward", [how](const Call& call) {
    return resample(how, call, call[1].isTensor() ? Dims(call.tensor(1).sizes()) : call.dims(2),
                    true);
  });
}

}  // namespace

void add_resampling(Lowerings& table) {
  add_resize(table, "_adaptive_avg_pool2d", {overlap_weights, 2});
  add_resize(table, "_adaptive_avg_pool3d", {overlap_weights, 3});
  add_resize(table, "upsample_nearest1d", {nearest_weights, 1, true});
  add_resize(table, "upsample_nearest2d", {nearest_weights, 2, true});
  add_resize(table, "upsample_nearest3d", {nearest_weights, 3, true});
  add_resize(table, "upsample_linear1d", {linear_weights, 1, true, true});
  add_resize(table, "upsample_bilinear2d", {linear_weights, 2, true, true});
  add_resize(table, "upsample_trilinear3d", {linear_weights, 3, true, true});
}

}  // namespace xlaunch::detail::xla::nn
