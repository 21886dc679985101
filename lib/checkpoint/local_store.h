#pragma once

#include "lib/checkpoint/store.h"

namespace xlaunch::store {

/// A local or mounted file system. A checkpoint is staged in a hidden folder, and renamed to
/// commit.
std::shared_ptr<Store> make_local_store();

}  // namespace xlaunch::store
