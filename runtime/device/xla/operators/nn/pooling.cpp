#include <ATen/native/Pool.h>

#include <ranges>

#include "runtime/device/xla/operators/nn/common.h"

// Pooling lays each window out in dimensions of its own, which is a reshape where windows tile the
// image. On XLA's CPU backend that is faster than reduce_window, and its gradient than a scatter.
namespace xlaunch::detail::xla::nn {
namespace {

/// How windows slide along one dimension.
struct Side {
  std::int64_t dimension, size, taps, stride, padding, dilation, windows;

  bool is_tiled() const { return dilation == 1 && (stride == taps || windows == 1); }
  /// From the first window's start to just past the last's.
  std::int64_t starts() const { return (windows - 1) * stride + 1; }
  std::int64_t covered() const { return starts() + (taps - 1) * dilation; }
  std::int64_t overhang() const { return covered() - padding - size; }

  /// For a value with this in its dimension, and `others` in the rest.
  Dims only(const Value& x, std::int64_t here, std::int64_t others = 0) const {
    Dims list(x->rank(), others);
    list[dimension] = here;
    return list;
  }
  Dims resized(Dims shape, std::int64_t to) const {
    shape[dimension] = to;
    return shape;
  }
  Dims with_taps(const Dims& of, std::int64_t count) const {
    Dims shape = resized(of, windows);
    shape.insert(shape.begin() + dimension + 1, count);
    return shape;
  }

  /// The dimension becomes two: windows, and their taps.
  Value unfold(Value x, const Value& filler) const {
    if (padding != 0 || overhang() != 0) x = pad(x, filler, only(x, padding), only(x, overhang()));
    if (is_tiled()) return reshape(x, with_taps(x->shape, taps));
    std::vector<Value> parts;
    for (std::int64_t start = 0; start < taps * dilation; start += dilation) {
      const Value tap =
          slice(x, only(x, start), resized(x->shape, start + starts()), only(x, stride, 1));
      parts.push_back(reshape(tap, with_taps(x->shape, 1)));
    }
    return concatenate(parts, dimension + 1);
  }

  /// The gradient of `unfold`.
  Value fold(const Value& x) const {
    Dims shape = x->shape;
    shape.erase(shape.begin() + dimension + 1);
    const auto placed = [&](const Value& part, std::int64_t start, std::int64_t step) {
      const std::int64_t low = start - padding;
      const std::int64_t high = size - low - (part->shape[dimension] - 1) * step - 1;
      if (low == 0 && high == 0 && step == 1) return part;
      return pad(part, zero_like(x), only(part, low), only(part, high), only(part, step - 1));
    };
    if (is_tiled()) return placed(reshape(x, resized(shape, covered())), 0, 1);
    Value sum;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const Value part =
          placed(reshape(narrow(x, dimension + 1, tap, 1), shape), tap * dilation, stride);
      sum = sum ? sum + part : part;
    }
    return sum;
  }
};

class Pooling {
 public:
  /// From the input at that argument, and after it the kernel, stride, padding, dilation (if it has
  /// one) and ceil_mode.
  Pooling(const Call& call, std::size_t input_at, std::int64_t count, bool has_dilation)
      : input_(call.tensor(input_at)), pooled_(input_.sizes()) {
    TORCH_CHECK(input_.dim() == count + 1 || input_.dim() == count + 2, "pooling expects a ",
                count + 1, "-D or ", count + 2, "-D input, but got size ", input_.sizes());
    const bool ceil_mode = call[input_at + (has_dilation ? 5 : 4)].toBool();
    for (std::int64_t index = 0; index < count; ++index) {
      const auto option = [&](std::size_t offset) {
        const Dims given = call.dims(input_at + offset);
        TORCH_CHECK(given.size() == 1 || std::ssize(given) == count, "pooling expects 1 or ", count,
                    " sizes, but got ", DimsRef(given));
        return given[given.size() == 1 ? 0 : index];
      };
      const std::int64_t dimension = input_.dim() - count + index;
      Side side{dimension, input_.size(dimension),
                option(1), option(call.dims(input_at + 2).empty() ? 1 : 2),
                option(3), has_dilation ? option(4) : 1};
      TORCH_CHECK(side.taps > 0 && side.stride > 0 && side.dilation > 0,
                  "kernel size, stride and dilation should be greater than zero");
      side.windows = at::native::pooling_output_shape(side.size, side.taps, side.padding,
                                                      side.stride, side.dilation, ceil_mode);
      TORCH_CHECK(side.windows > 0, "Given input size ", input_.sizes(),
                  ", the output size is too small");
      pooled_[dimension] = side.windows;
      taps_.push_back(dimension + index + 1);
      sides_.push_back(side);
    }
  }

  const std::vector<Side>& sides() const { return sides_; }

  Value unfold(Value x, const Value& filler) const {
    for (const Side& side : sides_ | std::views::reverse) x = side.unfold(x, filler);
    return x;
  }

  Value fold(Value x) const {
    for (const Side& side : sides_) x = side.fold(x);
    return x;
  }

  Value sum_of_taps(const Value& x) const { return reduce(Op::kAdd, x, taps_); }

  /// From a value for each window to one for each of its taps.
  Value to_taps(const Value& x) const {
    TORCH_CHECK(x->shape == pooled_, "pooling expects a tensor of size ", DimsRef(pooled_),
                ", but got ", DimsRef(x->shape));
    Dims narrow_shape = pooled_;
    Dims shape = pooled_;
    for (const Side& side : sides_ | std::views::reverse) {
      narrow_shape = side.with_taps(narrow_shape, 1);
      shape = side.with_taps(shape, side.taps);
    }
    return expand(reshape(x, narrow_shape), shape);
  }

  /// Of each element, in its flattened image.
  Value positions() const {
    Dims shape(input_.dim(), 1);
    for (const Side& side : sides_) shape[side.dimension] = side.size;
    return reshape(iota(at::kInt, {c10::multiply_integers(shape)}, 0), shape);
  }

  /// What each window's sum is divided by, from the last two arguments.
  Value divisors(const Call& call, Type type) const {
    if (call.has(call.size() - 1)) {
      TORCH_CHECK(call[call.size() - 1].toInt() != 0, "divisor must be not zero");
      return constant(call[call.size() - 1].toInt(), type);
    }
    const bool counts_padding = call[call.size() - 2].toBool();
    Value product = constant(1, at::kInt);
    for (const Side& side : sides_) {
      const auto whole = [](std::int64_t value) { return constant(value, at::kInt); };
      const std::int64_t margin = counts_padding ? side.padding : 0;
      const Value start =
          iota(at::kInt, {side.windows}, 0) * whole(side.stride) - whole(side.padding);
      const Value length =
          binary(Op::kMinimum, start + whole(side.taps), whole(side.size + margin)) -
          binary(Op::kMaximum, start, whole(-margin));
      product = product * along(length, side.dimension, input_.dim());
    }
    return convert(product, type);
  }

  Result result(const Value& x, std::optional<Type> type = {}) const {
    const bool is_batch = input_.dim() == std::ssize(sides_) + 2;
    return image_result(convert(x, type.value_or(input_.scalar_type())),
                        is_batch && is_channels_last(input_));
  }

 private:
  at::Tensor input_;
  Dims pooled_;
  Dims taps_;  // their dimensions, once unfolded
  std::vector<Side> sides_;
};

/// Every second element along a dimension. An odd count is filled up with the combiner's identity.
std::pair<Value, Value> pairs_of(const Value& x, std::int64_t dimension, Op combiner) {
  Dims margin(x->rank(), 0);
  margin[dimension] = x->shape[dimension] % 2;
  const Value even = pad(x, identity_of(combiner, x->type), Dims(x->rank(), 0), margin);
  Dims starts(x->rank(), 0);
  Dims steps(x->rank(), 1);
  steps[dimension] = 2;
  const Value first = slice(even, starts, even->shape, steps);
  starts[dimension] = 1;
  return {first, slice(even, starts, even->shape, steps)};
}

/// Taps are compared in pairs until one is left. Looking for the one that equals their maximum
/// could find none, as XLA may compute a value twice, and round it differently.
Results max_pool(const Call& call, std::int64_t sides) {
  const Pooling pooling(call, 0, sides, true);
  const Value outside = identity_of(Op::kMinimum, at::kInt);
  Value x = call.value(0);
  Value positions = pooling.positions();
  for (const Side& side : pooling.sides() | std::views::reverse) {
    const Dims shape = side.resized(x->shape, side.windows);
    x = side.unfold(x, identity_of(Op::kMaximum, x->type));
    positions = expand(side.unfold(positions, outside), x->shape);
    for (const std::int64_t taps = side.dimension + 1; x->shape[taps] > 1;) {
      const auto [left, right] = pairs_of(x, taps, Op::kMaximum);
      const auto [left_at, right_at] = pairs_of(positions, taps, Op::kMinimum);
      Value right_wins = either(is_below(left, right), compare(Comparison::kNe, right, right));
      if (side.padding > 0) right_wins = either(right_wins, is_equal(left_at, outside));
      x = select(right_wins, right, left);
      positions = select(right_wins, right_at, left_at);
    }
    x = reshape(x, shape);
    positions = reshape(positions, shape);
  }
  return {pooling.result(x), pooling.result(positions, at::kLong)};
}

Results max_pool_backward(const Call& call, std::int64_t sides) {
  const Pooling pooling(call, 1, sides, true);
  const Value is_chosen = is_equal(pooling.unfold(pooling.positions(), constant(-1, at::kInt)),
                                   pooling.to_taps(call.value(7, at::kInt)));
  return {pooling.result(
      pooling.fold(zero_unless(is_chosen, pooling.to_taps(widened(call.tensor(0))))))};
}

Results average_pool(const Call& call, std::int64_t sides) {
  if (!call.tensor(0).is_floating_point()) throw NotLowered();
  const Pooling pooling(call, 0, sides, false);
  const Value x = widened(call.tensor(0));
  return {pooling.result(pooling.sum_of_taps(pooling.unfold(x, zero_like(x))) /
                         pooling.divisors(call, x->type))};
}

Results average_pool_backward(const Call& call, std::int64_t sides) {
  const Pooling pooling(call, 1, sides, false);
  const Value grad = widened(call.tensor(0));
  return {pooling.result(pooling.fold(pooling.to_taps(grad / pooling.divisors(call, grad->type))))};
}

}  // namespace

void add_pooling(Lowerings& table) {
  for (const std::int64_t sides : {2, 3}) {
    const auto add = [&](const std::string& name, Results (*lower)(const Call&, std::int64_t)) {
      table.emplace_back(name, [=](const Call& call) { return lower(call, sides); });
    };
    const std::string pool = "_pool" + std::to_string(sides) + "d";
    add("max" + pool + "_with_indices", max_pool);
    add("max" + pool + "_with_indices_backward", max_pool_backward);
    add("avg" + pool, average_pool);
    add("avg" + pool + "_backward", average_pool_backward);
  }
}

}  // namespace xlaunch::detail::xla::nn
