#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::detail::xla {

/// `copy_`, where either tensor is on an XLA device. Between the host and values that have been
/// computed it takes no program.
void copy_tensor(const at::Tensor& to, const at::Tensor& from);

/// A new tensor with a host tensor's values. It does not wait for the device.
at::Tensor upload_tensor(const at::Tensor& tensor, c10::Device device);

}  // namespace xlaunch::detail::xla
