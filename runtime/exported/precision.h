#pragma once

#include "runtime/exported/dataflow.h"

// An export runs without autocast, and so lacks what the Python model does when that is on.
namespace xlaunch::detail::exported {

/// Turns autocast off where neither parameters nor floating-point inputs reach, as in tables of
/// rotary angles, which models guard only while it is on.
void keep_tables_precise(Program& program, const Dataflow& flow);

/// Makes `finfo(x.dtype).min`, and what is written into `zeros(dtype=x.dtype)`, follow the type
/// that the tensor has when the graph runs.
void follow_types(Program& program);

}  // namespace xlaunch::detail::exported
