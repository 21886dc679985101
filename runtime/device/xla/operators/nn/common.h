#pragma once

#include <ATen/ExpandUtils.h>
#include <c10/core/MemoryFormat.h>

#include "runtime/device/xla/operators/lowering.h"

namespace xlaunch::detail::xla::nn {

void add_activations(Lowerings& table);
void add_convolutions(Lowerings& table);
void add_embeddings(Lowerings& table);
void add_losses(Lowerings& table);
void add_norms(Lowerings& table);
void add_optimizers(Lowerings& table);
void add_pooling(Lowerings& table);
void add_recurrent_cells(Lowerings& table);
void add_resampling(Lowerings& table);
void add_softmax(Lowerings& table);

/// In the type that arithmetic on it is done in.
inline Value widened(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_floating_point(), "expected a floating-point tensor, but got ",
              tensor.scalar_type());
  return convert(read(tensor), compute_type(tensor.scalar_type()));
}

inline Value rounded(const Value& x, const at::Tensor& like) {
  return convert(x, like.scalar_type());
}

/// With the type of `like`, and its order in memory if it has that shape.
inline Result result_like(const Value& x, const at::Tensor& like) {
  if (like.sizes() != DimsRef(x->shape) || like.is_contiguous()) return rounded(x, like);
  return {rounded(x, like), at::infer_dense_strides(like.sizes(), like.strides())};
}

inline bool is_channels_last(const at::Tensor& tensor) {
  return tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
}

inline Result image_result(const Value& x, bool has_channels_last) {
  if (!has_channels_last) return x;
  const DimsRef shape = x->shape;
  return {x, x->rank() == 4 ? c10::get_channels_last_strides_2d(shape)
                            : c10::get_channels_last_strides_3d(shape)};
}

inline Dims dimensions_but(std::int64_t left_out, std::int64_t rank) {
  Dims dimensions = dimensions_between(0, rank);
  dimensions.erase(dimensions.begin() + left_out);
  return dimensions;
}

/// A vector, shaped to broadcast along that one of `rank` dimensions.
inline Value along(const Value& vector, std::int64_t dimension, std::int64_t rank) {
  Dims shape(rank, 1);
  shape[dimension] = vector->elements();
  return reshape(vector, shape);
}

inline Value zero_like(const Value& x) { return constant(0, x->type); }
inline Value zero_unless(const Value& condition, const Value& x) {
  return select(condition, x, zero_like(x));
}
inline Value is_below(const Value& a, const Value& b) { return compare(Comparison::kLt, a, b); }
inline Value is_at_most(const Value& a, const Value& b) { return compare(Comparison::kLe, a, b); }
inline Value is_equal(const Value& a, const Value& b) { return compare(Comparison::kEq, a, b); }
inline Value at_least(const Value& x, double low) {
  return binary(Op::kMaximum, x, constant(low, x->type));
}
inline Value at_most(const Value& x, double high) {
  return binary(Op::kMinimum, x, constant(high, x->type));
}
inline Value is_index_below(const Value& index, std::int64_t size) {
  return both(is_at_most(zero_like(index), index), is_below(index, constant(size, index->type)));
}
inline Value sigmoid(const Value& x) { return unary(Op::kLogistic, x); }

}  // namespace xlaunch::detail::xla::nn
