#pragma once

#include <c10/core/Scalar.h>

#include <optional>

#include "runtime/device/xla/graph/node.h"

// Adds operations to this thread's trace. They mean what they do in StableHLO's specification:
// nothing is promoted, and dimensions are counted from 0.
namespace xlaunch::detail::xla {

/// The dimensions from `first` up to `end`.
inline Dims dimensions_between(std::int64_t first, std::int64_t end) {
  Dims dimensions;
  while (first < end) dimensions.push_back(first++);
  return dimensions;
}

/// For what is the same at every call. Another value is another program.
Value constant(const c10::Scalar& value, Type type, DimsRef shape = {});
/// For what may change from one call to the next.
Value number(const c10::Scalar& value, Type type, DimsRef shape = {});
Value iota(Type type, DimsRef shape, std::int64_t dimension);

// By element. The inputs have one type, and are broadcast as in libtorch.
Value unary(Op op, const Value& x);
Value binary(Op op, const Value& a, const Value& b);
Value compare(Comparison comparison, const Value& a, const Value& b);
Value select(const Value& condition, const Value& if_true, const Value& if_false);
Value convert(const Value& x, Type type);

inline Value operator-(const Value& x) { return unary(Op::kNegate, x); }
inline Value operator+(const Value& a, const Value& b) { return binary(Op::kAdd, a, b); }
inline Value operator-(const Value& a, const Value& b) { return binary(Op::kSubtract, a, b); }
inline Value operator*(const Value& a, const Value& b) { return binary(Op::kMultiply, a, b); }
inline Value operator/(const Value& a, const Value& b) { return binary(Op::kDivide, a, b); }
inline Value both(const Value& a, const Value& b) { return binary(Op::kAnd, a, b); }
inline Value either(const Value& a, const Value& b) { return binary(Op::kOr, a, b); }
// A double here is a constant.
inline Value operator+(const Value& a, double b) { return a + constant(b, a->type); }
inline Value operator-(const Value& a, double b) { return a - constant(b, a->type); }
inline Value operator*(const Value& a, double b) { return a * constant(b, a->type); }
inline Value operator/(const Value& a, double b) { return a / constant(b, a->type); }
inline Value operator-(double a, const Value& b) { return constant(a, b->type) - b; }
inline Value operator/(double a, const Value& b) { return constant(a, b->type) / b; }

/// The same bytes as a flat array of another type.
Value reinterpret(const Value& x, Type type);
Value reshape(const Value& x, DimsRef shape);
Value transpose(const Value& x, DimsRef permutation);
/// `dimensions` says where in `shape` each of the input's goes.
Value broadcast(const Value& x, DimsRef shape, DimsRef dimensions);
/// Aligned at the last dimension, as in libtorch.
Value expand(const Value& x, DimsRef shape);
/// With no steps, all are 1.
Value slice(const Value& x, DimsRef starts, DimsRef limits, DimsRef steps = {});
Value narrow(const Value& x, std::int64_t dimension, std::int64_t start, std::int64_t length);
Value update_slice(const Value& x, const Value& update, DimsRef starts);
/// `low` and `high` may be negative. With no `interior`, it is 0.
Value pad(const Value& x, const Value& padding, DimsRef low, DimsRef high, DimsRef interior = {});
Value concatenate(c10::ArrayRef<Value> parts, std::int64_t dimension);
Value reverse(const Value& x, DimsRef dimensions);

/// What leaves any value as it is under the combiner.
Value identity_of(Op combiner, Type type);
Value reduce(Op combiner, const Value& x, DimsRef dimensions, bool keeps_dimensions = false);

/// With an entry for each dimension that it slides over.
struct Window {
  Dims strides;
  Dims low;
  Dims high;
  Dims dilations;
};
/// Pads with the combiner's identity.
Value reduce_window(Op combiner, const Value& x, DimsRef sizes, const Window& window);

struct DotDimensions {
  Dims left_batch;
  Dims right_batch;
  Dims left_contracting;
  Dims right_contracting;
};
/// The result has the batch dimensions, the left's others and the right's others.
Value dot(const Value& left, const Value& right, const DotDimensions& dimensions);

struct Convolution {
  Window window;  // its dilations are the kernel's
  Dims input_dilations;
  std::int64_t feature_groups = 1;
  std::int64_t batch_groups = 1;
  Dims input_layout;   // batch, feature, spatial...
  Dims kernel_layout;  // output feature, input feature, spatial...
  Dims result_layout;  // batch, feature, spatial...
};
Value convolution(const Value& input, const Value& kernel, const Convolution& how);

// The last dimension of `indices` holds an index for each of `dimensions`, which ascend. What is
// gathered or scattered has the other dimensions of `indices`, and then the other ones of `x`.
/// An index out of range is clamped.
Value gather(const Value& x, const Value& indices, DimsRef dimensions);
/// An index out of range is passed over. With no combiner, the updates overwrite.
Value scatter(std::optional<Op> combiner, const Value& x, const Value& indices,
              const Value& updates, DimsRef dimensions);

Value argsort(const Value& x, std::int64_t dimension, bool is_descending);
/// uint32. Each counter gives two elements.
Value random_bits(std::uint64_t key, std::uint64_t counter, DimsRef shape);

/// Unless every element is true, `message`, a literal, is thrown once the program has run.
void require_all(const Value& condition, const char* message);

}  // namespace xlaunch::detail::xla
