#include <c10/core/GradMode.h>

#include "runtime/device/xla/operators/nn/common.h"

namespace xlaunch::detail::xla::nn {
namespace {

/// With a last dimension of 1, as `gather` and `scatter` take them.
Value row_indices(const at::Tensor& indices) {
  TORCH_CHECK(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt,
              "Expected an embedding's indices to be Long or Int, but got ", indices.scalar_type());
  Dims shape(indices.sizes());
  shape.push_back(1);
  return reshape(read(indices), shape);
}

Results embedding(const Call& call) {
  const at::Tensor& weight = call.tensor(0);
  TORCH_CHECK(weight.dim() == 2, "'weight' must be 2-D");
  TORCH_CHECK(!call[4].toBool() || !weight.requires_grad() || !c10::GradMode::is_enabled(),
              "the XLA device has no sparse gradients; make the embedding with sparse(false)");
  const Value rows = row_indices(call.tensor(1));
  require_all(is_index_below(rows, weight.size(0)), "an embedding's index is out of range");
  return {gather(read(weight), rows, {0})};
}

Results embedding_backward(const Call& call) {
  const Value grad = widened(call.tensor(0));
  const std::int64_t count = call[2].toInt();
  Value rows = row_indices(call.tensor(1));
  if (const std::int64_t padding = call[3].toInt(); padding >= 0)
    rows = select(is_equal(rows, constant(padding, rows->type)), constant(count, rows->type), rows);
  const auto sum_by_row = [&](const Value& x) {
    return scatter(Op::kAdd, constant(0, x->type, {count, x->shape.back()}), rows, x, {0});
  };
  Value sums = sum_by_row(grad);
  if (const bool scales_by_frequency = call[4].toBool(); scales_by_frequency)
    sums = sums / at_least(sum_by_row(constant(1, grad->type, rows->shape)), 1);
  return {rounded(sums, call.tensor(0))};
}

}  // namespace

void add_embeddings(Lowerings& table) {
  table.emplace_back("embedding", embedding);
  table.emplace_back("embedding_dense_backward", embedding_backward);
}

}  // namespace xlaunch::detail::xla::nn
