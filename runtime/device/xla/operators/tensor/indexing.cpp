// The operators that read or write at positions which tensors hold.
#include <ATen/ExpandUtils.h>
#include <ATen/native/ScatterGatherChecks.h>

#include <algorithm>
#include <numeric>

#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {
namespace {

/// The positions that an index names, as int64. XLA would clamp or skip those out of range.
Value checked_positions(const at::Tensor& index, std::int64_t size, bool may_be_negative,
                        const char* message) {
  const Type type = index.scalar_type();
  TORCH_CHECK_INDEX(type == c10::kLong || type == c10::kInt || index.numel() == 0,
                    "tensors used as indices must be long or int, but got ", type);
  Value positions = convert(read(index), c10::kLong);
  const Value limit = constant(size, c10::kLong);
  if (may_be_negative)
    positions = select(compare(Comparison::kLt, positions, 0), positions + limit, positions);
  require_all(
      both(compare(Comparison::kGe, positions, 0), compare(Comparison::kLt, positions, limit)),
      message);
  return positions;
}

/// The positions in several dimensions, broadcast and stacked along a new last one.
Value index_vectors(c10::ArrayRef<Value> positions) {
  Dims shape;
  for (const Value& each : positions) shape = at::infer_size_dimvector(shape, each->shape);
  Dims column = shape;
  column.push_back(1);
  c10::SmallVector<Value, 5> columns;
  for (const Value& each : positions) columns.push_back(reshape(expand(each, shape), column));
  return concatenate(columns, std::ssize(shape));
}

Dims first_dimensions(std::int64_t count) {
  Dims dimensions(count);
  std::iota(dimensions.begin(), dimensions.end(), 0);
  return dimensions;
}

/// Parts of an array, as libtorch's indexing by tensors picks them and orders their dimensions.
class Selection {
 public:
  Selection(Value x, c10::ArrayRef<Value> positions, DimsRef dimensions)
      : x_(std::move(x)), indices_(index_vectors(positions)), dimensions_(dimensions) {
    Dims gathered(indices_->shape.begin(), indices_->shape.end() - 1);
    const std::int64_t index_rank = std::ssize(gathered);
    for (std::int64_t dimension = 0; dimension < x_->rank(); ++dimension) {
      if (std::ranges::count(dimensions, dimension) == 0) gathered.push_back(x_->shape[dimension]);
    }
    // The indices' dimensions stay in front, unless those that they replace are adjacent.
    order_ = first_dimensions(std::ssize(gathered));
    if (dimensions.back() - dimensions.front() + 1 == std::ssize(dimensions))
      std::rotate(order_.begin(), order_.begin() + index_rank,
                  order_.begin() + index_rank + dimensions.front());
    for (const std::int64_t dimension : order_) shape_.push_back(gathered[dimension]);
  }

  [[nodiscard]] Value get() const { return transpose(gather(x_, indices_, dimensions_), order_); }
  /// The whole array, with those parts overwritten or combined.
  [[nodiscard]] Value put(std::optional<Op> combiner, const Value& values) const {
    Dims inverse(order_.size());
    for (std::int64_t index = 0; index < std::ssize(order_); ++index)
      inverse[order_[index]] = index;
    const Value updates = transpose(expand(values, shape_), inverse);
    if (!combiner) return scatter({}, x_, indices_, updates, dimensions_);
    return convert(scatter(combiner_for(*combiner, x_->type), widened(x_), indices_,
                           widened(updates), dimensions_),
                   x_->type);
  }

 private:
  Value x_;
  Value indices_;
  Dims dimensions_;
  Dims order_;
  Dims shape_;
};

/// The element at each of `positions` along one dimension, and at its own place along the others.
Selection elements_along(const Value& x, std::int64_t dimension, const Value& positions) {
  c10::SmallVector<Value, 5> all;
  for (std::int64_t each = 0; each < x->rank(); ++each)
    all.push_back(each == dimension ? positions : iota(c10::kLong, positions->shape, each));
  return {x, all, first_dimensions(x->rank())};
}

void require_type_of_self(const Call& call, std::size_t index) {
  TORCH_CHECK(call.tensor(index).scalar_type() == call.tensor(0).scalar_type(),
              "the source and destination dtypes must match, but got ",
              call.tensor(index).scalar_type(), " and ", call.tensor(0).scalar_type());
}

// index and index_put: (self, indices, ...)

struct Index {
  std::int64_t dimension;
  at::Tensor tensor;

  [[nodiscard]] bool is_mask() const {
    return tensor.scalar_type() == c10::kBool || tensor.scalar_type() == c10::kByte;
  }
};

std::vector<Index> given_indices(const Call& call) {
  const c10::ArrayRef<c10::IValue> list = call[1].toListRef();
  TORCH_CHECK_INDEX(std::ssize(list) <= call.tensor(0).dim(),
                    "too many indices for tensor of dimension ", call.tensor(0).dim(), " (got ",
                    list.size(), ")");
  std::vector<Index> indices;
  for (std::int64_t place = 0; place < std::ssize(list); ++place) {
    if (list[place].isTensor() && list[place].toTensor().defined())
      indices.push_back({place, list[place].toTensor()});
  }
  return indices;
}

Selection indexed_parts(const Value& x, const std::vector<Index>& indices) {
  // What a mask selects has a size that depends on its values.
  if (indices.empty() || std::ranges::any_of(indices, &Index::is_mask)) throw NotLowered();
  c10::SmallVector<Value, 5> positions;
  Dims dimensions;
  for (const auto& [dimension, tensor] : indices) {
    positions.push_back(
        checked_positions(tensor, x->shape[dimension], true,
                          "an index tensor is out of bounds for the tensor that it indexes"));
    dimensions.push_back(dimension);
  }
  return {x, positions, dimensions};
}

Value put_under_mask(const Value& x, const Index& index, const Value& value, bool accumulates) {
  const Value mask = convert(read(index.tensor), c10::kBool);
  const DimsRef covered = DimsRef(x->shape).slice(index.dimension);
  TORCH_CHECK_INDEX(
      mask->rank() <= std::ssize(covered) && covered.slice(0, mask->rank()).equals(mask->shape),
      "The shape of the mask ", DimsRef(mask->shape),
      " does not match the shape of the indexed tensor ", DimsRef(x->shape));
  Dims aligned = mask->shape;
  aligned.resize(covered.size(), 1);
  return select(reshape(mask, aligned),
                accumulates ? binary(combiner_for(Op::kAdd, x->type), x, value) : value, x);
}

Results put_at_indices(const Call& call) {
  require_type_of_self(call, 2);
  const Value x = call.value(0);
  const Value values = call.value(2);
  const std::vector<Index> indices = given_indices(call);
  const bool accumulates = call[3].toBool();
  if (indices.size() == 1 && indices[0].is_mask() && values->elements() == 1)
    return {put_under_mask(x, indices[0], reshape(values, {}), accumulates)};
  return {
      indexed_parts(x, indices).put(accumulates ? std::optional(Op::kAdd) : std::nullopt, values)};
}

// The others: (self, dim, index, ...)

std::int64_t indexed_dimension(const Call& call) {
  return c10::maybe_wrap_dim(call[1].toInt(), call.tensor(0).dim());
}

Selection indexed_slices(const Call& call, bool may_be_negative, const char* message) {
  TORCH_CHECK_INDEX(call.tensor(2).dim() <= 1,
                    "Index is supposed to be a vector, but has the shape ", call.tensor(2).sizes());
  const Value x = at_least_1d(call.value(0));
  const std::int64_t dimension = indexed_dimension(call);
  return {
      x,
      at_least_1d(checked_positions(call.tensor(2), x->shape[dimension], may_be_negative, message)),
      dimension};
}

Results shaped_as_self(const Call& call, const Value& result) {
  return {reshape(result, call.tensor(0).sizes())};
}

Results select_slices(const Call& call) {
  const Value slices = indexed_slices(call, false, "index out of range in index_select").get();
  return call.tensor(0).dim() == 0 ? shaped_as_self(call, slices) : Results{slices};
}

Results add_slices(const Call& call) {
  require_type_of_self(call, 3);
  Value source = call.value(3);
  if (!is_integer(call[4], 1)) source = convert(scaled(widened(source), call, 4), source->type);
  return shaped_as_self(
      call, indexed_slices(call, false, "index out of range in index_add").put(Op::kAdd, source));
}

Results copy_slices(const Call& call) {
  require_type_of_self(call, 3);
  return shaped_as_self(
      call, indexed_slices(call, false, "index out of range in index_copy").put({}, call.value(3)));
}

Results fill_slices(const Call& call) {
  TORCH_CHECK(!call[3].isTensor() || call.tensor(3).dim() == 0,
              "index_fill_ only supports a 0-dimensional value tensor");
  const Value value = call.value(3, call.tensor(0).scalar_type());
  return shaped_as_self(
      call, indexed_slices(call, true, "index out of range in index_fill").put({}, value));
}

Results gather_elements(const Call& call) {
  const at::Tensor& index = call.tensor(2);
  const Value x = at_least_1d(call.value(0));
  const std::int64_t dimension = indexed_dimension(call);
  if (index.numel() == 0) return {constant(0, x->type, index.sizes())};
  at::native::gather_shape_check(call.tensor(0), dimension, index);
  const Value positions =
      checked_positions(index, x->shape[dimension], false, "index out of range in gather");
  return {reshape(take_along(x, dimension, at_least_1d(positions)), index.sizes())};
}

Op combiner_named(std::string_view name) {
  if (name == "sum" || name == "add" || name == "mean") return Op::kAdd;
  if (name == "prod" || name == "multiply") return Op::kMultiply;
  if (name == "amax" || name == "max") return Op::kMaximum;
  TORCH_CHECK(name == "amin" || name == "min",
              "reduce argument must be either sum, prod, mean, amax or amin, got ", name);
  return Op::kMinimum;
}

/// (self, dim, index, source or value, [reduce, [include_self]])
Results scatter_elements(const Call& call, std::optional<Op> combiner) {
  const at::Tensor& index = call.tensor(2);
  const std::int64_t dimension = indexed_dimension(call);
  if (index.numel() == 0) return {call.value(0)};
  Value x = at_least_1d(call.value(0));
  const bool has_source = call[3].isTensor();
  const bool is_mean = call.has(4) && call[4].toStringView() == "mean";
  if (is_mean && !is_floating(x)) throw NotLowered();
  if (has_source) require_type_of_self(call, 3);
  at::native::scatter_shape_check(call.tensor(0), dimension, index,
                                  has_source ? std::optional(call.tensor(3)) : std::nullopt);
  const Value positions = at_least_1d(
      checked_positions(index, x->shape[dimension], false, "index out of range in scatter"));
  Value source = call.value(3, x->type);
  if (source->rank() > 0) source = slice(source, Dims(source->rank(), 0), positions->shape);

  const bool includes_self = !call.has(5) || call[5].toBool();
  if (combiner && !includes_self)
    x = elements_along(x, dimension, positions).put({}, identity_of(*combiner, x->type));
  x = elements_along(x, dimension, positions).put(combiner, source);
  if (!is_mean) return shaped_as_self(call, x);
  const Value one = constant(1, compute_type(x->type));
  const Value counts =
      elements_along(constant(includes_self, one->type, x->shape), dimension, positions)
          .put(Op::kAdd, one);
  return shaped_as_self(call, convert(widened(x) / binary(Op::kMaximum, counts, one), x->type));
}

/// (gradient, input sizes, dim, size, step)
Results sum_unfolded_windows(const Call& call) {
  const Value gradient = call.value(0);
  const Dims shape = call.dims(1);
  if (shape.empty()) return {reduce(Op::kAdd, gradient, 0)};
  const std::int64_t dimension = c10::maybe_wrap_dim(call[2].toInt(), std::ssize(shape));
  const Dims windows{gradient->shape[dimension], call[3].toInt()};
  const Value positions = iota(c10::kLong, windows, 0) * constant(call[4].toInt(), c10::kLong) +
                          iota(c10::kLong, windows, 1);
  Dims order = first_dimensions(gradient->rank());
  std::rotate(order.begin() + dimension + 1, order.end() - 1, order.end());
  return {Selection(constant(0, gradient->type, shape), positions, dimension)
              .put(Op::kAdd, transpose(gradient, order))};
}

}  // namespace

Value take_along(const Value& x, std::int64_t dimension, const Value& positions) {
  return elements_along(x, dimension, positions).get();
}

void add_indexing_lowerings(Lowerings& table) {
  for (const char* name : {"scatter.src", "scatter.value"})
    table.emplace_back(name, [](const Call& call) { return scatter_elements(call, {}); });
  for (const char* name : {"scatter.reduce", "scatter.value_reduce", "scatter_reduce.two"})
    table.emplace_back(name, [](const Call& call) {
      return scatter_elements(call, combiner_named(call[4].toStringView()));
    });
  append(table,
         {
             {"scatter_add", [](const Call& call) { return scatter_elements(call, Op::kAdd); }},
             {"gather", gather_elements},
             {"index.Tensor",
              [](const Call& call) -> Results {
                return {indexed_parts(call.value(0), given_indices(call)).get()};
              }},
             {"_index_put_impl_", put_at_indices},
             {"index_select", select_slices},
             {"index_add", add_slices},
             {"index_copy", copy_slices},
             {"index_fill_.int_Scalar", fill_slices},
             {"index_fill_.int_Tensor", fill_slices},
             {"unfold_backward", sum_unfolded_windows},
         });
}

}  // namespace xlaunch::detail::xla
