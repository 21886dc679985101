// The builder's operations that combine many elements.
#include <algorithm>

#include "runtime/device/xla/graph/builder.h"
#include "runtime/device/xla/graph/make_node.h"

namespace xlaunch::detail::xla {
namespace {

/// How many times a window fits along that dimension.
std::int64_t window_places(std::int64_t size, std::int64_t window_size, const Window& window,
                           std::size_t index) {
  const std::int64_t padded = window.low[index] + size + window.high[index];
  const std::int64_t span = (window_size - 1) * window.dilations[index] + 1;
  return padded < span ? 0 : (padded - span) / window.strides[index] + 1;
}

void append_others(Dims& shape, const Value& x, DimsRef these, DimsRef those = {}) {
  for (std::int64_t dimension = 0; dimension < x->rank(); ++dimension) {
    if (std::ranges::count(these, dimension) + std::ranges::count(those, dimension) == 0)
      shape.push_back(x->shape[dimension]);
  }
}

Dims sizes_at(const Value& x, DimsRef dimensions) {
  Dims sizes;
  for (const std::int64_t dimension : dimensions) sizes.push_back(x->shape[dimension]);
  return sizes;
}

}  // namespace

Value reduce(Op combiner, const Value& x, DimsRef dimensions, bool keeps_dimensions) {
  if (dimensions.empty()) return x;
  Dims shape;
  append_others(shape, x, dimensions);
  const Value first = identity_of(combiner, x->type);
  Value result = x->elements() == 0 ? respread(first, shape)
                                    : make_node(Op::kReduce, x->type, shape, {&x, &first},
                                                {static_cast<std::int64_t>(combiner), dimensions});
  if (!keeps_dimensions) return result;
  shape = x->shape;
  for (const std::int64_t dimension : dimensions) shape[dimension] = 1;
  return reshape(result, shape);
}

Value reduce_window(Op combiner, const Value& x, DimsRef sizes, const Window& window) {
  Dims shape;
  for (std::size_t index = 0; index < sizes.size(); ++index)
    shape.push_back(window_places(x->shape[index], sizes[index], window, index));
  const Value first = identity_of(combiner, x->type);
  return make_node(Op::kReduceWindow, x->type, shape, {&x, &first},
                   {static_cast<std::int64_t>(combiner), sizes, window.strides, window.low,
                    window.high, window.dilations});
}

Value dot(const Value& left, const Value& right, const DotDimensions& dimensions) {
  const auto& [left_batch, right_batch, left_contracting, right_contracting] = dimensions;
  TORCH_CHECK(left->type == right->type, "expected matrices of one type, but got ", left->type,
              " and ", right->type);
  Dims shape = sizes_at(left, left_batch);
  TORCH_CHECK(shape == sizes_at(right, right_batch) &&
                  sizes_at(left, left_contracting) == sizes_at(right, right_contracting),
              "the shapes ", DimsRef(left->shape), " and ", DimsRef(right->shape),
              " cannot be multiplied");
  append_others(shape, left, left_batch, left_contracting);
  append_others(shape, right, right_batch, right_contracting);
  if (left->elements() == 0) return constant(0, left->type, shape);
  return make_node(Op::kDot, left->type, shape, {&left, &right},
                   {left_batch, right_batch, left_contracting, right_contracting});
}

Value convolution(const Value& input, const Value& kernel, const Convolution& how) {
  const Dims in = sizes_at(input, how.input_layout);
  const Dims taps = sizes_at(kernel, how.kernel_layout);
  Dims shape(in.size());
  shape[how.result_layout[0]] = in[0] / how.batch_groups;
  shape[how.result_layout[1]] = taps[0];
  for (std::size_t index = 0; index + 2 < in.size(); ++index) {
    const std::int64_t dilated = (in[index + 2] - 1) * how.input_dilations[index] + 1;
    shape[how.result_layout[index + 2]] =
        window_places(dilated, taps[index + 2], how.window, index);
  }
  if (input->elements() == 0 || kernel->elements() == 0) return constant(0, input->type, shape);
  return make_node(Op::kConvolution, input->type, shape, {&input, &kernel},
                   {how.window.strides, how.window.low, how.window.high, how.input_dilations,
                    how.window.dilations, Dims{how.feature_groups, how.batch_groups},
                    how.input_layout, how.kernel_layout, how.result_layout});
}

Value argsort(const Value& x, std::int64_t dimension, bool is_descending) {
  return make_node(Op::kArgsort, c10::kLong, x->shape, {&x},
                   {dimension, static_cast<std::int64_t>(is_descending)});
}

void require_all(const Value& condition, const char* message) {
  if (condition->elements() == 0) return;
  Trace::current().add_check(reduce(Op::kAnd, reshape(condition, condition->elements()), 0),
                             message);
}

}  // namespace xlaunch::detail::xla
