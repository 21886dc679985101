#pragma once

#include "lib/checkpoint/store.h"

namespace xlaunch::store {

/// The local store for one attempt of a job. Its lock is taken by a later attempt of that job, even
/// from a live process, whose changes to the listing fail from then on.
std::shared_ptr<Store> make_local_store(const StoreOptions& options);

}  // namespace xlaunch::store
