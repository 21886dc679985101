#pragma once

#include "runtime/exported/dataflow.h"

namespace xlaunch::detail::exported {

/// If the first output is a mean whose denominator depends on the data, sets `loss_count`.
void add_loss_count(Program& program, const Dataflow& flow);

}  // namespace xlaunch::detail::exported
