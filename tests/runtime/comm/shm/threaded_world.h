#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/comm/shm/transport.h"

namespace xlaunch::detail::shm {

/// Runs `work` for each rank on a thread of its own; a rank leaves when its work ends. Returns what
/// each threw, or "". The ranks share one mapping, since a thread sanitizer goes by address and
/// would see no race between two mappings of the same memory.
std::vector<std::string> run_ranks(int size, const std::function<void(Transport&, int rank)>& work);

}  // namespace xlaunch::detail::shm
