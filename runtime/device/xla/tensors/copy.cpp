#include "runtime/device/xla/tensors/copy.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>

#include <algorithm>

#include "runtime/device/xla/execution/platform.h"
#include "runtime/device/xla/tensors/access.h"
#include "runtime/device/xla/tensors/geometry.h"

namespace xlaunch::detail::xla {
namespace {

Executor& executor_of(const at::Tensor& tensor) {
  return Platform::instance().executor(tensor.device().index());
}

/// Whether copying the bytes of one's range gives the other.
bool have_one_layout(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
         a.is_non_overlapping_and_dense() &&
         ((a.is_contiguous() && b.is_contiguous()) || a.strides() == b.strides()) && !a.is_neg() &&
         !b.is_neg();
}

at::Tensor on_host_like(const at::Tensor& dense, const at::Tensor& values) {
  if (have_one_layout(dense, values)) return values;
  return at::empty_strided(dense.sizes(), dense.strides(), dense.scalar_type()).copy_(values);
}

void copy_to_device(const at::Tensor& to, const at::Tensor& from) {
  Executor& executor = executor_of(to);
  const Executor::Scope scope(executor);
  if (!to.is_non_overlapping_and_dense() || from.numel() < to.numel()) {
    write(to, read(from.to(to.scalar_type())));
    return;
  }
  const at::Tensor source = on_host_like(to, from);
  const Geometry geometry(to);
  Contents& contents = Contents::of(to);
  // Each part keeps its shape, so that the programs which read it stay the same.
  Segments parts = contents.segments(geometry.begin, geometry.end);
  const auto fits = [&](const Segment& part) { return part.bytes() % geometry.width == 0; };
  if (!std::ranges::all_of(parts, fits)) parts = {Segment{geometry.begin, geometry.end}};
  for (const Segment& part : parts) {
    const std::int64_t length = part.bytes() / geometry.width;
    DimsRef shape = parts.size() == 1 ? shape_in_memory(to, geometry) : DimsRef(length);
    if (part.is_whole() && part.value->type == to.scalar_type()) shape = part.value->shape;
    const auto* data = static_cast<const std::byte*>(source.const_data_ptr());
    contents.write(part.begin,
                   executor.upload(data + (part.begin - geometry.begin), to.scalar_type(), shape));
  }
}

void copy_to_host(const at::Tensor& to, const at::Tensor& from) {
  Executor& executor = executor_of(from);
  const Executor::Scope scope(executor);
  const Geometry geometry(from);
  const bool is_direct = have_one_layout(to, from);
  const at::Tensor span =
      is_direct ? to
                : at::empty({(geometry.end - geometry.begin) / geometry.width}, from.scalar_type());
  const std::span bytes(static_cast<std::byte*>(span.mutable_data_ptr()), span.nbytes());
  for (const Segment& part : Contents::of(from).segments(geometry.begin, geometry.end)) {
    const auto place = bytes.subspan(part.begin - geometry.begin, part.bytes());
    if (part.value) {
      executor.download(part.value, part.skipped, place);
    } else {
      std::ranges::fill(place, std::byte{0});
    }
  }
  if (!is_direct) to.copy_(span.as_strided(from.sizes(), from.strides()));
}

void copy_on_device(const at::Tensor& to, const at::Tensor& from) {
  const Executor::Scope scope(executor_of(to));
  if (have_one_layout(to, from)) {
    const Geometry source(from);
    const Contents& contents = Contents::of(from);
    Segments parts = contents.segments(source.begin, source.end);
    if (parts.size() > 1 || parts[0].is_whole()) {
      // Whole values are shared. A part is cut out, or it would keep the rest alive.
      for (Segment& part : parts) {
        if (part.is_whole()) continue;
        const bool fits = part.bytes() % source.width == 0;
        part.value = contents.read(part.begin, part.end, fits ? from.scalar_type() : c10::kByte);
      }
      const std::int64_t shift = to.storage_offset() * source.width - source.begin;
      for (const Segment& part : parts) Contents::of(to).write(part.begin + shift, part.value);
      return;
    }
  }
  write(to, read(from));
}

}  // namespace

void copy_tensor(const at::Tensor& to, const at::Tensor& from) {
  if (to.numel() == 0) return;
  if (to.device() == from.device()) {
    copy_on_device(to, from);
  } else if (to.is_cpu()) {
    copy_to_host(to, from);
  } else if (to.is_privateuseone()) {
    copy_to_device(to, from.cpu());
  } else {
    to.copy_(from.cpu());
  }
}

at::Tensor upload_tensor(const at::Tensor& tensor, c10::Device device) {
  at::Tensor result = at::empty_like(tensor, tensor.options().device(device));
  if (result.numel() == 0) return result;
  const at::Tensor source = on_host_like(result, tensor);
  const Geometry geometry(result);
  // No other thread has this storage yet.
  static_cast<Contents*>(result.storage().data_ptr().get_context())
      ->write(0, executor_of(result).upload(source.const_data_ptr(), result.scalar_type(),
                                            shape_in_memory(result, geometry)));
  return result;
}

}  // namespace xlaunch::detail::xla
