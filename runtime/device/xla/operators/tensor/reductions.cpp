// The operators that reduce, accumulate or sort along dimensions.
#include <ATen/WrapDimUtilsMulti.h>

#include <cmath>

#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {
namespace {

/// What a call reduces its first argument over.
class Reduction {
 public:
  /// The indices of the arguments `dim` and `keepdim`. No dimensions stand for all.
  Reduction(const Call& call, std::size_t dim, std::size_t keepdim)
      : keeps_(call.has(keepdim) && call[keepdim].toBool()) {
    Dims listed;
    if (call.has(dim)) listed = call[dim].isInt() ? Dims{call[dim].toInt()} : call.dims(dim);
    const DimsRef sizes = call.tensor(0).sizes();
    const auto is_listed = at::dim_list_to_bitset(DimsRef(listed), sizes.size());
    for (std::int64_t index = 0; index < std::ssize(sizes); ++index) {
      const bool is_reduced = listed.empty() || is_listed[index];
      if (is_reduced) {
        dimensions_.push_back(index);
        count_ *= static_cast<double>(sizes[index]);
      }
      if (!is_reduced || keeps_) shape_.push_back(is_reduced ? 1 : sizes[index]);
    }
  }

  Value operator()(Op combiner, const Value& x) const {
    return reduce(combiner_for(combiner, x->type), x, dimensions_, keeps_);
  }
  [[nodiscard]] Value extreme(Op combiner, const Value& x) const {
    require_elements();
    return (*this)(combiner, x);
  }
  /// Along the one dimension, or among all elements.
  [[nodiscard]] Value position(Op combiner, const Value& x) const {
    require_elements();
    return shaped(dimensions_.size() == 1 ? position_of(combiner, x, dimensions_[0])
                                          : position_of(combiner, reshape(x, x->elements()), 0));
  }
  [[nodiscard]] Value kept_mean(const Value& x) const {
    return reduce(Op::kAdd, x, dimensions_, true) / count_;
  }
  [[nodiscard]] Value shaped(const Value& reduced) const { return reshape(reduced, shape_); }
  [[nodiscard]] double count() const { return count_; }

 private:
  void require_elements() const {
    TORCH_CHECK_INDEX(count_ > 0, "Expected the reduction's dimensions to have non-zero size.");
  }

  bool keeps_;
  Dims dimensions_;
  Dims shape_;
  double count_ = 1;
};

/// The first argument, in the type that its `dtype` or `out` asks for. Integers default to int64.
Value accumulated_input(const Call& call, std::size_t dtype) {
  const Value x = call.value(0);
  if (call.has(dtype)) return convert(x, call[dtype].toScalarType());
  return convert(x, call.out_type().value_or(is_floating(x) ? x->type : c10::kLong));
}

void require_floating(const Value& x, const char* name) {
  TORCH_CHECK(is_floating(x), name, " needs a floating point tensor, but got ", x->type);
}

Lowering total(Op combiner) {
  return [combiner](const Call& call) -> Results {
    const Value x = accumulated_input(call, 3);
    return {convert(Reduction(call, 1, 2)(combiner, widened(x)), x->type)};
  };
}

Results product_of_all(const Call& call) {
  const Value x = accumulated_input(call, 1);
  return {convert(Reduction(call, 2, 2)(Op::kMultiply, widened(x)), x->type)};
}

Results average(const Call& call) {
  const Value x = accumulated_input(call, 3);
  require_floating(x, "mean");
  const Reduction over(call, 1, 2);
  return {convert(over(Op::kAdd, widened(x)) / over.count(), x->type)};
}

Lowering extreme_values(Op combiner) {
  return [combiner](const Call& call) -> Results {
    return {Reduction(call, 1, 2).extreme(combiner, call.value(0))};
  };
}

Lowering extreme_positions(Op combiner) {
  return [combiner](const Call& call) -> Results {
    return {Reduction(call, 1, 2).position(combiner, call.value(0))};
  };
}

Lowering extremes_and_positions(Op combiner) {
  return [combiner](const Call& call) -> Results {
    const Reduction over(call, 1, 2);
    const Value x = call.value(0);
    return {over.extreme(combiner, x), over.position(combiner, x)};
  };
}

Results both_extremes(const Call& call) {
  const Reduction over(call, 1, 2);
  const Value x = call.value(0);
  return {over.extreme(Op::kMinimum, x), over.extreme(Op::kMaximum, x)};
}

/// any and all. For these alone, an empty list of dimensions stands for none.
Lowering truth(Op combiner) {
  return [combiner](const Call& call) -> Results {
    Value x = call.value(0, c10::kBool);
    if (!call.has(1) || call[1].isInt() || !call.dims(1).empty())
      x = Reduction(call, 1, 2)(combiner, x);
    return {call.tensor(0).scalar_type() == c10::kByte ? convert(x, c10::kByte) : x};
  };
}

Results count_non_zeros(const Call& call) {
  return {Reduction(call, 1, 2)(Op::kAdd, convert(call.value(0, c10::kBool), c10::kLong))};
}

Results are_equal(const Call& call) {
  if (call.tensor(0).sizes() != call.tensor(1).sizes()) return {constant(false, c10::kBool)};
  const Type type = c10::promoteTypes(call.tensor(0).scalar_type(), call.tensor(1).scalar_type());
  const Value is_same = compare(Comparison::kEq, call.value(0, type), call.value(1, type));
  return {Reduction(call, 2, 2)(Op::kMinimum, is_same)};
}

Lowering spread(bool is_deviation, bool with_mean) {
  return [=](const Call& call) {
    const Value given = call.value(0);
    require_floating(given, is_deviation ? "std" : "var");
    const Reduction over(call, 1, 3);
    const Value x = widened(given);
    const Value mean = over.kept_mean(x);
    const Value centred = x - mean;
    const double correction = call.has(2) ? call[2].toScalar().toDouble() : 1;
    const Value variance = over(Op::kAdd, centred * centred) /
                           number(std::max(over.count() - correction, 0.0), x->type);
    Results results{convert(is_deviation ? unary(Op::kSqrt, variance) : variance, given->type)};
    if (with_mean) results.emplace_back(convert(over.shaped(mean), given->type));
    return results;
  };
}

Value norm_of_order(double order, const Reduction& over, const Value& x) {
  if (order == 2) return unary(Op::kSqrt, over(Op::kAdd, x * x));
  if (order == 0) return over(Op::kAdd, convert(compare(Comparison::kNe, x, 0), x->type));
  const Value size = unary(Op::kAbs, x);
  if (order == 1) return over(Op::kAdd, size);
  if (order == -kInfinity) return over(Op::kMinimum, size);
  if (order == kInfinity) return over(over.count() == 0 ? Op::kAdd : Op::kMaximum, size);
  const Value sum = over(Op::kAdd, binary(Op::kPower, size, number(order, x->type)));
  return binary(Op::kPower, sum, number(1 / order, x->type));
}

Results vector_norm(const Call& call) {
  const Value x = accumulated_input(call, 4);
  require_floating(x, "norm");
  const double order = call.has(1) ? call[1].toScalar().toDouble() : 2;
  return {convert(norm_of_order(order, Reduction(call, 2, 3), widened(x)), x->type)};
}

Lowering running(Op combiner) {
  return [combiner](const Call& call) -> Results {
    const Value x = accumulated_input(call, 2);
    const std::int64_t dimension = c10::maybe_wrap_dim(call[1].toInt(), x->rank());
    if (x->elements() <= 1) return {x};
    const Dims ones(x->rank(), 1);
    const Dims zeros(x->rank(), 0);
    Dims sizes = ones;
    Window window{.strides = ones, .low = zeros, .high = zeros, .dilations = ones};
    sizes[dimension] = x->shape[dimension];
    window.low[dimension] = sizes[dimension] - 1;
    return {convert(reduce_window(combiner_for(combiner, x->type), widened(x), sizes, window),
                    x->type)};
  };
}

/// The values and positions of the first `count` in that order, or of all.
Results first_in_order(const Value& x, std::int64_t dim, bool is_descending,
                       std::optional<std::int64_t> count) {
  const std::int64_t dimension = c10::maybe_wrap_dim(dim, x->rank());
  const std::int64_t size = x->rank() == 0 ? 1 : x->shape[dimension];
  const std::int64_t length = count.value_or(size);
  TORCH_CHECK(length >= 0 && length <= size, "selected index k out of range");
  if (x->rank() == 0) return {x, constant(0, c10::kLong)};
  const Value positions = narrow(argsort(x, dimension, is_descending), dimension, 0, length);
  return {take_along(x, dimension, positions), positions};
}

}  // namespace

Value position_of(Op extreme, const Value& x, std::int64_t dimension) {
  const Value best = reduce(combiner_for(extreme, x->type), x, dimension, true);
  Value is_best = compare(Comparison::kEq, x, best);
  if (is_floating(x)) is_best = either(is_best, is_nan(x));
  const std::int64_t size = x->shape[dimension];
  const Type type = size <= INT32_MAX ? c10::kInt : c10::kLong;  // a TPU emulates int64
  const Value positions = select(is_best, iota(type, x->shape, dimension), constant(size, type));
  return convert(reduce(Op::kMinimum, positions, dimension, true), c10::kLong);
}

void add_reduction_lowerings(Lowerings& table) {
  for (const char* overload : {"", ".dim", ".dims"}) {
    table.emplace_back(std::string("any") + overload, truth(Op::kMaximum));
    table.emplace_back(std::string("all") + overload, truth(Op::kMinimum));
  }
  append(table, {
                    {"sum.dim_IntList", total(Op::kAdd)},
                    {"prod.dim_int", total(Op::kMultiply)},
                    {"prod", product_of_all},
                    {"mean.dim", average},
                    {"equal", are_equal},
                    {"count_nonzero.dim_IntList", count_non_zeros},
                    {"max", extreme_values(Op::kMaximum)},
                    {"min", extreme_values(Op::kMinimum)},
                    {"amax", extreme_values(Op::kMaximum)},
                    {"amin", extreme_values(Op::kMinimum)},
                    {"aminmax", both_extremes},
                    {"argmax", extreme_positions(Op::kMaximum)},
                    {"argmin", extreme_positions(Op::kMinimum)},
                    {"max.dim", extremes_and_positions(Op::kMaximum)},
                    {"min.dim", extremes_and_positions(Op::kMinimum)},
                    {"var.correction", spread(false, false)},
                    {"std.correction", spread(true, false)},
                    {"var_mean.correction", spread(false, true)},
                    {"std_mean.correction", spread(true, true)},
                    {"norm.ScalarOpt_dim", vector_norm},
                    {"norm.ScalarOpt_dim_dtype", vector_norm},
                    {"linalg_vector_norm", vector_norm},
                    {"cumsum", running(Op::kAdd)},
                    {"cumprod", running(Op::kMultiply)},
                    {"sort.stable",
                     [](const Call& call) {
                       return first_in_order(call.value(0), call[2].toInt(), call[3].toBool(), {});
                     }},
                    {"topk",
                     [](const Call& call) {
                       return first_in_order(call.value(0), call[2].toInt(), call[3].toBool(),
                                             call[1].toInt());
                     }},
                });
}

}  // namespace xlaunch::detail::xla
