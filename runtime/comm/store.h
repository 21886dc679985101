#pragma once

#include <chrono>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "lib/worker_env.h"

namespace xlaunch::detail {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

/// The job's key-value store, under a prefix that no earlier attempt or runtime has used.
/// Rank 0 serves it unless the launcher does; a process that runs alone opens no socket.
StorePtr open_store(const WorkerPlace& place, std::chrono::milliseconds timeout);

StorePtr with_prefix(const std::string& prefix, const StorePtr& store);

/// This machine's address on the route to `host`. Sends nothing.
std::string address_towards(const std::string& host);

}  // namespace xlaunch::detail
