#pragma once

#include <functional>

#include "apps/status/overview.h"

namespace xlaunch::status {

/// That of standard output's terminal, or else a width that suits a file.
std::size_t output_width();

/// Shows the runs until all have ended. It changes none of the terminal's modes, so no signal can
/// leave anything to undo. `on_change` is called for each overview with something new.
void watch(Observer& observer, bool is_json, const std::function<void(const Overview&)>& on_change);

}  // namespace xlaunch::status
