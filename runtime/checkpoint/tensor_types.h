#pragma once

#include <ATen/core/Tensor.h>

#include "lib/checkpoint/tensor_info.h"

// Between libtorch's tensors and stored ones.
namespace xlaunch::detail {

store::TensorInfo info_of(const std::string& name, const at::Tensor& tensor);
at::ScalarType type_of(const std::string& name, const store::TensorInfo& info);
/// "F32[4, 2]".
std::string describe(const store::TensorInfo& info);

at::Tensor bytes_tensor(const std::string& bytes);
std::string tensor_bytes(const at::Tensor& tensor);

}  // namespace xlaunch::detail
