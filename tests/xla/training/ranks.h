#pragma once

#include <xlaunch/runtime.h>

#include <map>

// After libtorch, whose logging has a macro of this name.
#undef CHECK
#include <doctest/doctest.h>

/// Flag names in capitals, without XLAUNCH_, and their values.
using Flags = std::map<std::string, std::string>;

/// Runs the body on each rank. Those are the launcher's processes, whose collectives go through the
/// host; or under TEST_THREADS=N that many threads, each on a device, whose collectives are XLA's.
void on_each_rank(const Flags& flags, const std::function<void(xlaunch::Runtime&)>& body);

/// That this process has compiled or loaded, once all ranks have come here.
std::int64_t programs_so_far(const xlaunch::Runtime& runtime);
/// How many ranks those are the programs of.
int ranks_in_process();
