#pragma once

#include <ATen/core/Tensor.h>

#include <string>

namespace xlaunch::detail {

/// What `clip_grad_norm` returns until the update is due: an undefined tensor.
at::Tensor norm_not_yet_due();

/// What to do about it, to go after an error that such a norm may have caused; otherwise empty.
std::string advice_on_undefined_norm(const std::string& error);

}  // namespace xlaunch::detail
