#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace xlaunch::detail::exported {

/// The operator that a node names, as in "torch.ops.aten.add.Tensor", or nothing if the node is to
/// be left out. Throws Unsupported for one that is absent, or that a file may not call.
std::optional<c10::OperatorHandle> find_operator(const std::string& target,
                                                 const std::vector<std::string>& namespaces);

}  // namespace xlaunch::detail::exported
