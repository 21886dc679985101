#pragma once

#include "lib/checkpoint/store.h"

namespace xlaunch::store {

/// The store for s3://, gs:// and az://. It stages a checkpoint under its final name, and commits
/// it by a change of the folder's record. It sends nothing until it is used.
std::shared_ptr<Store> make_object_store(const Location& url, const StoreOptions& options);

}  // namespace xlaunch::store
