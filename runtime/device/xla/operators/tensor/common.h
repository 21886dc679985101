// What the lowerings of this folder share.
#pragma once

#include <limits>

#include "runtime/device/xla/operators/lowering.h"

namespace xlaunch::detail::xla {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void add_factory_lowerings(Lowerings& table);
void add_pointwise_lowerings(Lowerings& table);
void add_reduction_lowerings(Lowerings& table);
void add_matrix_lowerings(Lowerings& table);
void add_rearranging_lowerings(Lowerings& table);
void add_indexing_lowerings(Lowerings& table);
void add_random_lowerings(Lowerings& table);

inline void append(Lowerings& table, std::initializer_list<Lowerings::value_type> more) {
  table.insert(table.end(), more);
}

inline bool is_floating(const Value& x) { return c10::isFloatingType(x->type); }
inline Value widened(const Value& x) { return convert(x, compute_type(x->type)); }
inline Value at_least_1d(const Value& x) { return x->rank() == 0 ? reshape(x, 1) : x; }

/// The double is a constant.
inline Value compare(Comparison comparison, const Value& a, double b) {
  return compare(comparison, a, constant(b, a->type));
}
inline Value is_nan(const Value& x) { return compare(Comparison::kNe, x, x); }

/// Booleans are combined by logic.
inline Op combiner_for(Op combiner, Type type) {
  if (type != c10::kBool) return combiner;
  return combiner == Op::kAdd || combiner == Op::kMaximum ? Op::kOr : Op::kAnd;
}

/// Whether an alpha or beta is that integer, as its default is. A float is never looked at, since
/// it may change at each step.
inline bool is_integer(const c10::IValue& factor, std::int64_t value) {
  return factor.isInt() && factor.toInt() == value;
}

/// `x` times the alpha or beta at that index.
inline Value scaled(const Value& x, const Call& call, std::size_t index) {
  return is_integer(call[index], 1) ? x : x * call.value(index, x->type);
}

/// The first position of the largest or smallest along a dimension, which is kept. NaN is both.
Value position_of(Op extreme, const Value& x, std::int64_t dimension);
/// What at::gather gives, for positions that are in range.
Value take_along(const Value& x, std::int64_t dimension, const Value& positions);

}  // namespace xlaunch::detail::xla
