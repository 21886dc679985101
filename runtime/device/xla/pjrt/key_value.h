#pragma once

#include "runtime/device/xla/pjrt/plugin.h"

namespace xlaunch::detail::xla {

/// Points the callbacks at the store, which must outlive the client. An empty one leaves them null.
void set_key_value_callbacks(PJRT_Client_Create_Args& args, KeyValueStore& store);

}  // namespace xlaunch::detail::xla
