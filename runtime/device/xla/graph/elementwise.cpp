// The builder's values with no inputs, and its operations by element.
#include <c10/util/TypeCast.h>

#include <cstring>
#include <limits>

#include "runtime/device/xla/graph/builder.h"
#include "runtime/device/xla/graph/make_node.h"

namespace xlaunch::detail::xla {
namespace {

/// Calls `use` with a value of the C++ type.
template <typename Use>
auto with_element(Type type, const Use& use) {
  switch (type) {
#define XLAUNCH_CASE(Element, Name) \
  case c10::k##Name:                \
    return use(static_cast<Element>(0));
    AT_FORALL_SCALAR_TYPES_AND3(Bool, Half, BFloat16, XLAUNCH_CASE)
    XLAUNCH_CASE(std::uint16_t, UInt16)
    XLAUNCH_CASE(std::uint32_t, UInt32)
    XLAUNCH_CASE(std::uint64_t, UInt64)
#undef XLAUNCH_CASE
    default:
      TORCH_CHECK_TYPE(false, "an XLA device has no ", type, " tensors; keep them on the CPU");
  }
}

Value make_splat(Op op, const c10::Scalar& value, Type type, DimsRef shape) {
  Value node = c10::make_intrusive<Node>(op, type, shape);
  with_element(type, [&]<typename Element>(Element element) {
    if (value.type() == c10::kUInt64) {
      element = c10::convert<Element>(value.toUInt64());
    } else {
      element = value.isIntegral(true) ? c10::convert<Element>(value.toLong())
                                       : c10::convert<Element>(value.toDouble());
    }
    std::memcpy(&node->bits, &element, sizeof element);
  });
  return node;
}

c10::Scalar scalar_of(const Node& splat) {
  return with_element(splat.type, [&]<typename Element>(Element element) {
    std::memcpy(static_cast<void*>(&element), &splat.bits, sizeof element);
    return c10::Scalar(element);
  });
}

void widen(Dims& shape, DimsRef other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  const std::size_t skipped = shape.size() - other.size();
  for (std::size_t index = 0; index < other.size(); ++index) {
    std::int64_t& size = shape[skipped + index];
    TORCH_CHECK(size == other[index] || size == 1 || other[index] == 1, "The size of tensor a (",
                size, ") must match the size of tensor b (", other[index],
                ") at non-singleton dimension ", skipped + index);
    if (size == 1) size = other[index];
  }
}

Value by_element(Op op, Type type, std::initializer_list<const Value*> inputs,
                 std::initializer_list<DimsRef> attributes = {}) {
  Dims shape;
  for (const Value* input : inputs) widen(shape, (*input)->shape);
  std::array<Value, 3> expanded;
  c10::SmallVector<const Value*, 3> fitting;
  for (const Value* input : inputs) {
    const bool fits = (*input)->rank() == 0 || (*input)->shape == shape;
    fitting.push_back(fits ? input : &(expanded.at(fitting.size()) = expand(*input, shape)));
  }
  return make_node(op, type, shape, fitting, attributes);
}

void require_same_type(const Value& a, const Value& b) {
  TORCH_CHECK(a->type == b->type, "expected tensors of one type, but got ", a->type, " and ",
              b->type);
}

}  // namespace

Value constant(const c10::Scalar& value, Type type, DimsRef shape) {
  return make_splat(Op::kConstant, value, type, shape);
}

Value number(const c10::Scalar& value, Type type, DimsRef shape) {
  return make_splat(Op::kNumber, value, type, shape);
}

Value iota(Type type, DimsRef shape, std::int64_t dimension) {
  return make_node(Op::kIota, type, shape, {}, {dimension});
}

Value unary(Op op, const Value& x) { return make_node(op, x->type, x->shape, {&x}); }

Value binary(Op op, const Value& a, const Value& b) {
  require_same_type(a, b);
  return by_element(op, a->type, {&a, &b});
}

Value compare(Comparison comparison, const Value& a, const Value& b) {
  require_same_type(a, b);
  return by_element(Op::kCompare, c10::kBool, {&a, &b}, {static_cast<std::int64_t>(comparison)});
}

Value select(const Value& condition, const Value& if_true, const Value& if_false) {
  require_same_type(if_true, if_false);
  TORCH_CHECK(condition->type == c10::kBool, "expected a boolean mask, but got ", condition->type);
  return by_element(Op::kSelect, if_true->type, {&condition, &if_true, &if_false});
}

Value convert(const Value& x, Type type) {
  if (x->type == type) return x;
  if (x->is_splat()) return make_splat(x->op, scalar_of(*x), type, x->shape);
  return make_node(Op::kConvert, type, x->shape, {&x});
}

Value identity_of(Op combiner, Type type) {
  if (combiner == Op::kAdd || combiner == Op::kOr) return constant(0, type);
  if (combiner == Op::kMultiply) return constant(1, type);
  if (combiner == Op::kAnd) return constant(-1, type);
  const bool is_largest = combiner == Op::kMinimum;
  if (c10::isFloatingType(type)) return constant(is_largest ? INFINITY : -INFINITY, type);
  return with_element(type, [&]<typename Element>(Element /*zero*/) {
    using Limits = std::numeric_limits<Element>;
    return constant(is_largest ? Limits::max() : Limits::lowest(), type);
  });
}

Value random_bits(std::uint64_t key, std::uint64_t counter, DimsRef shape) {
  const Value state =
      concatenate({number(key, c10::kUInt64, 1), number(counter, c10::kUInt64, 1)}, 0);
  return make_node(Op::kRandomBits, c10::kUInt32, shape, {&state});
}

}  // namespace xlaunch::detail::xla
