// The operators that make, view, resize and copy tensors.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/xla/execution/platform.h"
#include "runtime/device/xla/tensors/copy.h"
#include "runtime/device/xla/torch_compat/registration.h"

namespace xlaunch::detail::xla {
namespace {

using at::Tensor;
using std::optional;

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

c10::DeviceGuard prepare_to_allocate(Type type, optional<c10::Device> device) {
  if (c10::isComplexType(type) || c10::isQIntType(type) ||
      (c10::isFloatingType(type) && c10::elementSize(type) == 1)) {
    throw UsageError(concat("an XLA device has no ", type,
                            " tensors; keep them on the CPU, or use --device cpu or cuda"));
  }
  const Executor& executor = Platform::instance().executor(device ? device->index() : -1);
  return c10::DeviceGuard({c10::kPrivateUse1, executor.index});
}

Tensor empty(at::IntArrayRef sizes, optional<Type> type, optional<at::Layout> /*layout*/,
             optional<c10::Device> device, optional<bool> /*pinned*/,
             optional<at::MemoryFormat> format) {
  const auto guard = prepare_to_allocate(c10::dtype_or_default(type), device);
  return at::detail::empty_generic(sizes, contents_allocator(), kDeviceKeys,
                                   c10::dtype_or_default(type), format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<Type> type,
                     optional<at::Layout> /*layout*/, optional<c10::Device> device,
                     optional<bool> /*pinned*/) {
  const auto guard = prepare_to_allocate(c10::dtype_or_default(type), device);
  return at::detail::empty_strided_generic(sizes, strides, contents_allocator(), kDeviceKeys,
                                           c10::dtype_or_default(type));
}

Tensor autograd_zeros(at::IntArrayRef sizes, optional<Type> type, optional<at::Layout> layout,
                      optional<c10::Device> device, optional<bool> pinned) {
  return empty(sizes, type, layout, device, pinned, std::nullopt).zero_();
}

void grow(const c10::Storage& storage, std::size_t bytes) {
  if (bytes > storage.nbytes()) storage.set_nbytes(bytes);
}

// With a storage that is large enough, the CPU's versions of these two touch no memory.
const Tensor& resize(const Tensor& tensor, at::IntArrayRef sizes,
                     optional<at::MemoryFormat> format) {
  if (tensor.sizes() != sizes) {
    grow(tensor.storage(), at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(),
                                                                      tensor.storage_offset()));
  }
  return at::native::resize_(tensor, sizes, format);
}

Tensor& set_storage(Tensor& tensor, c10::Storage storage, std::int64_t offset,
                    at::IntArrayRef sizes, at::IntArrayRef strides) {
  const std::size_t item = tensor.itemsize();
  if (storage.device() == tensor.device()) {
    grow(storage, strides.empty() ? at::detail::computeStorageNbytesContiguous(sizes, item, offset)
                                  : at::detail::computeStorageNbytes(sizes, strides, item, offset));
  }
  return at::native::set_storage_cpu_(tensor, std::move(storage), offset, sizes, strides);
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  const auto stored = [](const Tensor& one) { return one.is_neg() ? one._neg_view() : one; };
  copy_tensor(stored(to), to.is_neg() == from.is_neg() ? stored(from) : stored(from).neg());
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.sizes() == from.sizes() ? to : to.resize_(from.sizes()), false);
}

/// So that `set_data` moves a parameter here, and back.
bool can_swap_data(const Tensor& tensor, const Tensor& from) {
  const auto is_dense = [](const Tensor& one) {
    return one.layout() == at::kStrided && !one.is_quantized() && !one.is_nested();
  };
  return is_dense(tensor) && is_dense(from);
}

}  // namespace

void register_memory_operators(torch::Library& library) {
  library.impl("empty.memory_format", TORCH_FN(empty));
  library.impl("empty_strided", TORCH_FN(empty_strided));
  library.impl("_efficientzerotensor", TORCH_FN(autograd_zeros));

  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));

  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  library.impl("set_.source_Storage", [](Tensor& tensor, c10::Storage storage) -> Tensor& {
    return at::native::set_(tensor, std::move(storage));
  });
  library.impl("set_.source_Tensor", [](Tensor& tensor, const Tensor& source) -> Tensor& {
    return at::native::set_tensor_(tensor, source);
  });
  library.impl("set_",
               [](Tensor& tensor) -> Tensor& { return tensor.set_(tensor.new_empty({0})); });
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));
  library.impl("record_stream", [](Tensor& /*tensor*/, c10::Stream /*stream*/) {});

  library.impl("_copy_from", TORCH_FN(copy_from));
  library.impl("_copy_from_and_resize", TORCH_FN(copy_and_resize));
  library.impl("_local_scalar_dense", [](const Tensor& tensor) { return tensor.cpu().item(); });
}

}  // namespace xlaunch::detail::xla
