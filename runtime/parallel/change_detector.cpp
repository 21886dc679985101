#include "runtime/parallel/change_detector.h"

#include <algorithm>
#include <cstring>

#include "runtime/device/device.h"
#include "runtime/torch_compat/storage.h"
#include "runtime/torch_compat/tensor_internals.h"

namespace xlaunch::detail {

bool owns_memory(const at::Tensor& tensor) {
  return !is_freed(tensor.storage()) && tensor.storage().data_ptr().get_context() != nullptr;
}

bool ChangeDetector::poll(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return false;
  const ChangeDetector before = *this;
  version_ = tensor.is_inference() ? 0 : version_of(tensor);
  storage_ = id_of(tensor.storage());
  const bool is_readable =
      is_in_host_memory(tensor) && owns_memory(tensor) && tensor.is_non_overlapping_and_dense();
  const std::int64_t count = is_readable ? std::min(tensor.numel(), std::ssize(elements_)) : 0;
  count_ = count;
  std::int64_t changed = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    const std::int64_t position =
        index * (tensor.numel() - 1) / std::max<std::int64_t>(1, count - 1);
    std::memcpy(
        &elements_[index],
        static_cast<const char*>(tensor.const_data_ptr()) + position * tensor.element_size(),
        std::min<std::size_t>(tensor.element_size(), sizeof(std::uint64_t)));
    if (index < before.count_ && elements_[index] != before.elements_[index]) ++changed;
  }
  return before.storage_ != nullptr &&
         (version_ != before.version_ || storage_ != before.storage_ ||
          changed >= std::clamp<std::int64_t>(count, 1, 2));
}

}  // namespace xlaunch::detail
