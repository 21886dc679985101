// The operators that join, turn or mask tensors by position.
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/roll_native.h>

#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {
namespace {

Results join(const Call& call) {
  const std::vector<at::Tensor> tensors = call[0].toTensorVector();
  TORCH_CHECK_VALUE(!tensors.empty(), "torch.cat(): expected a non-empty list of Tensors");
  const Type type = at::native::result_type(tensors);
  c10::SmallVector<Value, 8> parts;
  for (const at::Tensor& tensor : tensors) {
    // An empty vector may stand among tensors of any shape.
    if (tensor.dim() != 1 || tensor.numel() > 0) parts.push_back(convert(read(tensor), type));
  }
  if (parts.empty()) return {constant(0, type, Dims{0})};
  return {concatenate(parts, c10::maybe_wrap_dim(call[1].toInt(), parts[0]->rank(), false))};
}

Results flip_dimensions(const Call& call) {
  const at::Tensor& self = call.tensor(0);
  const auto is_listed = at::dim_list_to_bitset(DimsRef(call.dims(1)), self.dim());
  Dims dimensions;
  for (std::int64_t index = 0; index < self.dim(); ++index) {
    if (is_listed[index]) dimensions.push_back(index);
  }
  const Value flipped = reverse(read(self), dimensions);
  if (self.is_non_overlapping_and_dense()) return {Result(flipped, self.strides())};
  return {Result(flipped, at::infer_dense_strides(self.sizes(), self.strides()))};
}

/// The CPU's kernel only narrows and joins.
Results roll_around(const Call& call) {
  const at::Tensor rolled = at::native::roll(call.tensor(0), call.dims(1), call.dims(2));
  return {Result(read(rolled), rolled.strides())};
}

Lowering triangle(Comparison keeps) {
  return [keeps](const Call& call) -> Results {
    const Value x = call.value(0);
    TORCH_CHECK(x->rank() >= 2, "tril and triu need a tensor of at least 2 dimensions");
    const DimsRef matrix = DimsRef(x->shape).slice(x->rank() - 2);
    const Value diagonals = iota(c10::kInt, matrix, 1) - iota(c10::kInt, matrix, 0);
    const Value last = number(std::clamp(call[1].toInt(), -matrix[0], matrix[1]), c10::kInt);
    return {select(compare(keeps, diagonals, last), x, constant(0, x->type))};
  };
}

}  // namespace

void add_rearranging_lowerings(Lowerings& table) {
  append(table, {
                    {"cat", join},
                    {"flip", flip_dimensions},
                    {"roll", roll_around},
                    {"tril", triangle(Comparison::kLe)},
                    {"triu", triangle(Comparison::kGe)},
                });
}

}  // namespace xlaunch::detail::xla
