#pragma once

#include "runtime/device/device.h"
#include "runtime/device/xla/execution/executor.h"

namespace xlaunch::detail::xla {

/// For the ranks that `on_host` connects. Its collectives are XLA's own where the plugin joins just
/// those ranks' devices; otherwise, and for messages, tensors go through the host. Collective.
BackendHandle make_xla_backend(Executor& executor, const BackendHandle& on_host);

}  // namespace xlaunch::detail::xla
