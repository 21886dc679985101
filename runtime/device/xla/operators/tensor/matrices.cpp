// Products of vectors and matrices.
#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {
namespace {

struct Ranks {
  std::int64_t left;
  std::int64_t right;
};

/// Of the argument at that index and the next. With three dimensions, the first is a batch.
Value matrix_product(const Call& call, std::size_t index, Ranks ranks) {
  const Value left = call.value(index);
  const Value right = call.value(index + 1);
  TORCH_CHECK(left->rank() == ranks.left && right->rank() == ranks.right, "expected ", ranks.left,
              "D and ", ranks.right, "D tensors, but got ", left->rank(), "D and ", right->rank(),
              "D");
  TORCH_CHECK(left->type != c10::kBool, "matrix products are not implemented for Bool tensors");
  if (ranks.left == 3) return dot(left, right, {{0}, {0}, {2}, {1}});
  return dot(left, right, {{}, {}, {ranks.left - 1}, {0}});
}

Lowering plain_product(Ranks ranks) {
  return [ranks](const Call& call) -> Results { return {matrix_product(call, 0, ranks)}; };
}

/// beta * self + alpha * product. With a beta of 0, even a NaN in self is ignored.
Lowering added_product(Ranks ranks) {
  return [ranks](const Call& call) -> Results {
    const Value product = matrix_product(call, 1, ranks);
    TORCH_CHECK(call.tensor(0).scalar_type() == product->type,
                "self and the matrices must have the same dtype, but got ",
                call.tensor(0).scalar_type(), " and ", product->type);
    const Value term = scaled(widened(product), call, 4);
    if (is_integer(call[3], 0)) return {convert(term, product->type)};
    Value addend = scaled(widened(call.value(0)), call, 3);
    if (!call[3].isInt()) {
      const Value beta = call.value(3, term->type);
      addend = select(compare(Comparison::kEq, beta, 0), beta, addend);
    }
    return {convert(term + expand(addend, term->shape), product->type)};
  };
}

}  // namespace

void add_matrix_lowerings(Lowerings& table) {
  append(table, {
                    {"dot", plain_product({1, 1})},
                    {"mm", plain_product({2, 2})},
                    {"bmm", plain_product({3, 3})},
                    {"addmv", added_product({2, 1})},
                    {"addmm", added_product({2, 2})},
                    {"baddbmm", added_product({3, 3})},
                });
}

}  // namespace xlaunch::detail::xla
