#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/device/xla/graph/builder.h"

// Between strided tensors and values. All need a trace on this thread, as a lowering has.
namespace xlaunch::detail::xla {

/// What the tensor holds now, in its shape. One on the CPU is uploaded, or is a number if it has
/// no dimensions.
Value read(const at::Tensor& tensor);
/// The value is converted to the tensor's type, and expanded to its shape.
void write(const at::Tensor& tensor, const Value& value);
/// Contiguous, unless there are strides.
at::Tensor make_tensor(const Value& value, DimsRef strides = {});
/// Uploads a tensor again in its own shape, if it was loaded as flat memory. For state that is
/// changed in place, a resumed run then has the programs, and so the rounding, of an unbroken one.
void restore_shape(const at::Tensor& tensor);
/// The same, and it uploads a tensor that was only ever filled. For state that each update
/// replaces, the first update is then the same program as the others.
void materialize(const at::Tensor& tensor);

}  // namespace xlaunch::detail::xla
