#pragma once

#include "apps/checkpoint/selection.h"

namespace xlaunch {

/// Reads manifests and file sizes only.
void print_info(const Selection& selection);

/// Reads every byte, and returns whether all is whole.
bool print_verdicts(const Selection& selection);

}  // namespace xlaunch
