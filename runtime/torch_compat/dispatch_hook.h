#pragma once

#include <c10/core/DispatchKey.h>

namespace xlaunch::detail {

/// Above autocast and autograd, and reserved for a library that libtorch does not include.
constexpr auto kWatchKey = c10::DispatchKey::DeferredInit;

/// Makes operators with that key come here first, whether the thread has it or an argument does.
void install_watch();

/// While this is on, every operator that this thread (or a backward pass that it starts) runs has
/// its inputs pinned by ParameterGatherer first. Returns whether it was on.
bool watch_touches(bool on);

}  // namespace xlaunch::detail
