#include "runtime/device/xla/tensors/access.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include <algorithm>

#include "runtime/device/xla/execution/executor.h"
#include "runtime/device/xla/graph/make_node.h"
#include "runtime/device/xla/tensors/geometry.h"

namespace xlaunch::detail::xla {
namespace {

/// For each of the dimensions, its place among them in ascending order.
Dims places_of(DimsRef dimensions) {
  Dims places;
  for (const std::int64_t dimension : dimensions) {
    places.push_back(
        std::ranges::count_if(dimensions, [&](std::int64_t other) { return other < dimension; }));
  }
  return places;
}

Dims inverse_of(DimsRef permutation) {
  Dims inverse(permutation.size());
  for (std::int64_t index = 0; index < std::ssize(permutation); ++index)
    inverse[permutation[index]] = index;
  return inverse;
}

Value read_in_memory_order(const Contents& contents, const Geometry& geometry, Type type) {
  if (geometry.is_dense) return contents.read(geometry.begin, geometry.end, type);
  if (const auto block = geometry.as_block(contents)) {
    const Value array = reshape(contents.read(block->begin, block->end, type), block->shape);
    return slice(array, block->starts, block->limits);
  }
  const Value span = contents.read(geometry.begin, geometry.end, type);
  return gather(reshape(span, span->elements()), geometry.positions(), 0);
}

bool holds_numbers(const Segment& segment) {
  return segment.value && segment.value->type != c10::kBool;
}

void write_in_memory_order(Contents& contents, const Geometry& geometry, const Value& value) {
  if (geometry.is_dense) {
    contents.write(geometry.begin, value);
  } else if (value->type == c10::kBool &&
             std::ranges::any_of(contents.segments(0, geometry.end), holds_numbers)) {
    // As booleans, the bytes in between would become 0 or 1.
    write_in_memory_order(contents, geometry, convert(value, c10::kByte));
  } else if (const auto block = geometry.as_block(contents)) {
    const Value array = reshape(contents.read(block->begin, block->end, value->type), block->shape);
    Dims shape = geometry.sizes;
    shape.push_back(1);
    contents.write(block->begin, update_slice(array, reshape(value, shape), block->starts));
  } else {
    const Value span = contents.read(geometry.begin, geometry.end, value->type);
    contents.write(geometry.begin, scatter(std::nullopt, reshape(span, span->elements()),
                                           geometry.positions(), value, 0));
  }
}

Value read_host_tensor(const at::Tensor& tensor) {
  if (tensor.dim() == 0) return number(tensor.item(), tensor.scalar_type());
  const at::Tensor dense = tensor.contiguous();
  return Executor::current().upload(dense.const_data_ptr(), dense.scalar_type(), dense.sizes());
}

Value upload_again(const Value& value, DimsRef shape) {
  std::vector<std::byte> bytes(value->bytes());
  Executor::current().download(value, 0, bytes);
  return Executor::current().upload(bytes.data(), value->type, shape);
}

}  // namespace

Value read(const at::Tensor& tensor) {
  const Type type = tensor.scalar_type();
  if (tensor.numel() == 0) return constant(0, type, tensor.sizes());
  if (tensor.is_cpu()) return read_host_tensor(tensor);
  const Contents& contents = Contents::of(tensor);
  if (tensor.is_contiguous()) {
    const std::int64_t begin = tensor.storage_offset() * tensor.element_size();
    const std::int64_t end = begin + tensor.numel() * tensor.element_size();
    return reshape(contents.read(begin, end, type), tensor.sizes());
  }
  const Geometry geometry(tensor);
  const Value in_order =
      transpose(reshape(read_in_memory_order(contents, geometry, type), geometry.sizes),
                inverse_of(places_of(geometry.order)));
  if (!geometry.is_expanded) return reshape(in_order, tensor.sizes());
  Dims dimensions = geometry.order;
  std::ranges::sort(dimensions);
  return broadcast(in_order, tensor.sizes(), dimensions);
}

void write(const at::Tensor& tensor, const Value& value) {
  if (tensor.numel() == 0) return;
  Contents& contents = Contents::of(tensor);
  const Value typed = convert(value, tensor.scalar_type());
  if (tensor.is_contiguous()) {
    contents.write(tensor.storage_offset() * tensor.element_size(), expand(typed, tensor.sizes()));
    return;
  }
  const Geometry geometry(tensor);
  if (typed->elements() == 1 || typed->is_splat()) {
    const Value element = typed->is_splat() ? respread(typed, {}) : reshape(typed, {});
    write_in_memory_order(contents, geometry, expand(element, geometry.sizes));
    return;
  }
  TORCH_CHECK(!geometry.is_expanded,
              "unsupported operation: more than one element of the written-to tensor refers to a "
              "single memory location. Please clone() the tensor before performing the operation.");
  Dims squeezed(tensor.sizes().begin(), tensor.sizes().end());
  squeezed.erase(std::ranges::remove(squeezed, 1).begin(), squeezed.end());
  write_in_memory_order(
      contents, geometry,
      transpose(reshape(expand(typed, tensor.sizes()), squeezed), places_of(geometry.order)));
}

at::Tensor make_tensor(const Value& value, DimsRef strides) {
  const auto options =
      at::TensorOptions(value->type).device(c10::kPrivateUse1, Executor::current().index);
  at::Tensor tensor = strides.empty() ? at::empty(value->shape, options)
                                      : at::empty_strided(value->shape, strides, options);
  write(tensor, value);
  return tensor;
}

void restore_shape(const at::Tensor& tensor) {
  if (tensor.dim() == 1 || tensor.numel() == 0 || !tensor.is_non_overlapping_and_dense() ||
      tensor.nbytes() != tensor.storage().nbytes())
    return;
  Contents& contents = Contents::of(tensor);
  const Segment first = contents.segments(0, static_cast<std::int64_t>(tensor.nbytes())).front();
  if (!first.is_whole() || first.value->op != Op::kBuffer || first.value->launch != 0 ||
      first.value->shape != Dims{tensor.numel()} || first.value->type != tensor.scalar_type())
    return;
  const Geometry geometry(tensor);
  const DimsRef shape = shape_in_memory(tensor, geometry);
  if (shape.size() != 1) contents.write(0, upload_again(first.value, shape));
}

void materialize(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return;
  restore_shape(tensor);
  const Geometry geometry(tensor);
  Contents& contents = Contents::of(tensor);
  for (const Segment& segment : contents.segments(geometry.begin, geometry.end)) {
    if (segment.is_whole() && segment.value->is_splat())
      contents.write(segment.begin, upload_again(segment.value, segment.value->shape));
  }
}

}  // namespace xlaunch::detail::xla
