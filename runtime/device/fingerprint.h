#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::detail {

/// One int64 on the tensor's device, which any flipped bit changes. It does not wait for a GPU.
at::Tensor fingerprint(const at::Tensor& tensor);

}  // namespace xlaunch::detail
