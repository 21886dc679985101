#pragma once

namespace xlaunch::detail {

/// While this is on, every operator that this thread (or a backward pass that it starts) runs has
/// its inputs pinned by Residency first. Returns whether it was on.
bool watch_touches(bool on);

}  // namespace xlaunch::detail
