#include "runtime/device/xla/tensors/geometry.h"

#include <algorithm>

namespace xlaunch::detail::xla {

Geometry::Geometry(const at::Tensor& tensor)
    : width(tensor.element_size()), begin(tensor.storage_offset() * width), end(begin + width) {
  const DimsRef all_sizes = tensor.sizes();
  const DimsRef all_strides = tensor.strides();
  for (std::int64_t dimension = 0; dimension < std::ssize(all_sizes); ++dimension) {
    if (all_sizes[dimension] == 1) continue;
    if (all_strides[dimension] == 0) {
      is_expanded = true;
      continue;
    }
    const auto is_shorter = [&](std::int64_t other) {
      return all_strides[other] < all_strides[dimension];
    };
    order.insert(std::ranges::find_if(order, is_shorter), dimension);
  }
  for (const std::int64_t dimension : order) {
    sizes.push_back(all_sizes[dimension]);
    strides.push_back(all_strides[dimension]);
    end += (sizes.back() - 1) * strides.back() * width;
  }
  std::int64_t inner = 1;
  for (std::size_t index = sizes.size(); index-- > 0; inner *= sizes[index])
    is_dense = is_dense && strides[index] == inner;
}

std::optional<Geometry::Block> Geometry::as_block(const Contents& contents) const {
  Dims shape{sizes.front()};
  for (std::size_t index = 1; index < sizes.size(); ++index) {
    if (strides[index - 1] % strides[index] != 0) return std::nullopt;
    shape.push_back(strides[index - 1] / strides[index]);
  }
  shape.push_back(strides.back());

  const std::int64_t row = strides.front() * width;
  const auto starting = [&](std::int64_t before) -> std::optional<Block> {
    if (before > begin || before % width != 0) return std::nullopt;
    Block block{begin - before, begin - before + sizes.front() * row, shape};
    std::int64_t rest = before / width;
    for (std::size_t index = 0; index < shape.size(); ++index) {
      const bool is_last = index == sizes.size();
      block.starts.push_back(is_last ? rest : rest / strides[index]);
      block.limits.push_back(block.starts.back() + (is_last ? 1 : sizes[index]));
      if (block.limits.back() > shape[index]) return std::nullopt;
      if (!is_last) rest %= strides[index];
    }
    return block;
  };
  const Segment first = contents.segments(0, begin + width).back();
  const auto aligned = starting((begin - first.begin + first.skipped) % row);
  return aligned ? aligned : starting(0);
}

Value Geometry::positions() const {
  Dims shape = sizes;
  shape.push_back(1);
  Value sum = constant(0, c10::kLong);
  for (std::int64_t index = 0; index < std::ssize(sizes); ++index)
    sum = sum + iota(c10::kLong, shape, index) * constant(strides[index], c10::kLong);
  return sum;
}

}  // namespace xlaunch::detail::xla
