// The builder's operations that only move elements.
#include <algorithm>

#include "runtime/device/xla/graph/builder.h"
#include "runtime/device/xla/graph/make_node.h"

namespace xlaunch::detail::xla {
namespace {

bool contains(DimsRef list, std::int64_t value) { return std::ranges::count(list, value) > 0; }

Value move_elements(Op op, const Value& x, DimsRef shape,
                    std::initializer_list<DimsRef> attributes = {}) {
  return x->is_splat() ? respread(x, shape) : make_node(op, x->type, shape, {&x}, attributes);
}

/// The shape of what is gathered from `x`, or scattered into it.
Dims indexed_shape(const Value& x, const Value& indices, DimsRef dimensions) {
  TORCH_INTERNAL_ASSERT(indices->rank() > 0 && indices->shape.back() == std::ssize(dimensions));
  Dims shape(indices->shape.begin(), indices->shape.end() - 1);
  for (std::int64_t dimension = 0; dimension < x->rank(); ++dimension) {
    if (!contains(dimensions, dimension)) shape.push_back(x->shape[dimension]);
  }
  TORCH_CHECK_INDEX(x->elements() > 0 || c10::multiply_integers(shape) == 0,
                    "an index is out of range for a dimension of size 0");
  return shape;
}

/// Where in that shape the other dimensions of `x` are.
Dims unindexed_dimensions(const Value& x, const Value& indices, DimsRef dimensions) {
  const std::int64_t first = indices->rank() - 1;
  return dimensions_between(first, first + x->rank() - std::ssize(dimensions));
}

}  // namespace

Value reinterpret(const Value& x, Type type) {
  const auto width = static_cast<std::int64_t>(c10::elementSize(type));
  const std::int64_t length = x->bytes() / width;
  if (x->type == type) return reshape(x, length);
  if (x->op == Op::kConstant && x->bits == 0) return constant(0, type, length);
  if (x->type == c10::kBool) return reinterpret(convert(x, c10::kByte), type);
  if (type == c10::kBool) return convert(reinterpret(x, c10::kByte), type);
  Dims from{x->elements()};
  Dims to{length};
  if (length < x->elements()) from = {length, x->elements() / length};
  if (length > x->elements()) to = {x->elements(), length / x->elements()};
  const Value grouped = reshape(x, from);
  return reshape(make_node(Op::kBitcastConvert, type, to, {&grouped}), length);
}

Value reshape(const Value& x, DimsRef shape) {
  if (shape.equals(x->shape)) return x;
  TORCH_CHECK(c10::multiply_integers(shape) == x->elements(), "shape '", shape,
              "' is invalid for input of size ", x->elements());
  if (x->op == Op::kReshape) return reshape(x->inputs[0], shape);
  return move_elements(Op::kReshape, x, shape);
}

Value transpose(const Value& x, DimsRef permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  const bool is_second = x->op == Op::kTranspose;
  Dims result;
  for (const std::int64_t dimension : permutation)
    result.push_back(is_second ? x->attribute(0)[dimension] : x->shape[dimension]);
  if (is_second) return transpose(x->inputs[0], result);
  return move_elements(Op::kTranspose, x, result, {permutation});
}

Value broadcast(const Value& x, DimsRef shape, DimsRef dimensions) {
  if (shape.equals(x->shape)) return x;
  return move_elements(Op::kBroadcast, x, shape, {dimensions});
}

Value expand(const Value& x, DimsRef shape) {
  if (shape.equals(x->shape)) return x;
  const std::int64_t added = std::ssize(shape) - x->rank();
  const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
  TORCH_CHECK(added >= 0 && std::ranges::equal(x->shape, shape.slice(added), fits), "the shape ",
              DimsRef(x->shape), " cannot be broadcast to ", shape);
  return broadcast(x, shape, dimensions_between(added, std::ssize(shape)));
}

Value slice(const Value& x, DimsRef starts, DimsRef limits, DimsRef steps) {
  if (steps.empty() && x->rank() > 0) return slice(x, starts, limits, Dims(x->rank(), 1));
  Dims shape;
  for (std::int64_t index = 0; index < x->rank(); ++index) {
    TORCH_INTERNAL_ASSERT(starts[index] >= 0 && limits[index] <= x->shape[index]);
    shape.push_back((limits[index] - starts[index] + steps[index] - 1) / steps[index]);
  }
  return shape == x->shape ? x : move_elements(Op::kSlice, x, shape, {starts, limits, steps});
}

Value narrow(const Value& x, std::int64_t dimension, std::int64_t start, std::int64_t length) {
  Dims starts(x->rank(), 0);
  Dims limits = x->shape;
  starts[dimension] = start;
  limits[dimension] = start + length;
  return slice(x, starts, limits);
}

Value update_slice(const Value& x, const Value& update, DimsRef starts) {
  if (update->shape == x->shape) return update;
  if (update->elements() == 0) return x;
  // XLA's CPU compiler may compute an update in place, from elements that it has just overwritten.
  if (!x->is_splat() && !update->is_pending())
    return make_node(Op::kUpdateSlice, x->type, x->shape, {&x, &update}, {starts});
  Dims high;
  for (std::int64_t index = 0; index < x->rank(); ++index)
    high.push_back(x->shape[index] - starts[index] - update->shape[index]);
  if (x->is_splat()) return pad(update, respread(x, {}), starts, high);  // a slice's gradient
  const Value is_updated =
      pad(constant(true, c10::kBool, update->shape), constant(false, c10::kBool), starts, high);
  return select(is_updated, pad(update, constant(0, x->type), starts, high), x);
}

Value pad(const Value& x, const Value& padding, DimsRef low, DimsRef high, DimsRef interior) {
  if (x->rank() == 0) return x;
  if (interior.empty()) return pad(x, padding, low, high, Dims(x->rank(), 0));
  Dims shape;
  for (std::int64_t index = 0; index < x->rank(); ++index) {
    const std::int64_t size = x->shape[index];
    shape.push_back(low[index] + size + std::max<std::int64_t>(size - 1, 0) * interior[index] +
                    high[index]);
    TORCH_CHECK(shape.back() >= 0, "the padding leaves a negative size of ", DimsRef(x->shape));
  }
  const auto is_zero = [](DimsRef list) { return std::ranges::count(list, 0) == std::ssize(list); };
  if (is_zero(low) && is_zero(high) && is_zero(interior)) return x;
  if (x->elements() == 0) return expand(padding, shape);
  return make_node(Op::kPad, x->type, shape, {&x, &padding}, {low, high, interior});
}

Value concatenate(c10::ArrayRef<Value> parts, std::int64_t dimension) {
  Dims shape = parts.front()->shape;
  std::int64_t length = 0;
  c10::SmallVector<const Value*, 8> inputs;
  for (const Value& part : parts) {
    TORCH_CHECK(part->rank() == std::ssize(shape) && part->type == parts.front()->type,
                "Tensors must have same number of dimensions and type to be concatenated");
    length += shape[dimension] = part->shape[dimension];
    TORCH_CHECK(part->shape == shape, "Sizes of tensors must match except in dimension ",
                dimension);
    if (shape[dimension] > 0) inputs.push_back(&part);
  }
  if (inputs.size() == 1) return *inputs.front();
  shape[dimension] = length;
  return make_node(Op::kConcatenate, parts.front()->type, shape, inputs, {dimension});
}

Value reverse(const Value& x, DimsRef dimensions) {
  return dimensions.empty() ? x : move_elements(Op::kReverse, x, x->shape, {dimensions});
}

Value gather(const Value& x, const Value& indices, DimsRef dimensions) {
  Dims sizes = x->shape;
  for (const std::int64_t dimension : dimensions) sizes[dimension] = 1;
  const Dims offsets = unindexed_dimensions(x, indices, dimensions);
  return make_node(Op::kGather, x->type, indexed_shape(x, indices, dimensions), {&x, &indices},
                   {offsets, dimensions, dimensions, sizes});
}

Value scatter(std::optional<Op> combiner, const Value& x, const Value& indices,
              const Value& updates, DimsRef dimensions) {
  const Value spread = expand(updates, indexed_shape(x, indices, dimensions));
  if (spread->elements() == 0) return x;
  const Dims window = unindexed_dimensions(x, indices, dimensions);
  const Dims how = combiner ? Dims{static_cast<std::int64_t>(*combiner)} : Dims();
  return make_node(Op::kScatter, x->type, x->shape, {&x, &indices, &spread},
                   {how, window, dimensions, dimensions});
}

}  // namespace xlaunch::detail::xla
