#pragma once

#include <ATen/core/Tensor.h>

// What tensors and storages offer only under a private name.
namespace xlaunch::detail {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

/// The same for all handles on one object. It reads no values, so the memory may be freed.
inline const void* id_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
inline const void* id_of(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }
inline const void* id_of(const WeakStorage& storage) { return storage._unsafe_get_target(); }

/// Autograd's count of in-place operators.
inline std::int64_t version_of(const at::Tensor& tensor) { return tensor._version(); }
inline void bump_version(const at::Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); }

/// Autograd's zeros, which have no memory.
inline bool is_zero_tensor(const at::Tensor& tensor) { return tensor._is_zerotensor(); }

}  // namespace xlaunch::detail
