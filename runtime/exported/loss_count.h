#pragma once

#include "runtime/exported/dataflow.h"

namespace xlaunch::detail::exported {

/// Finds the terms of the first output that are means whose denominator depends on the data, and
/// adds the nodes that count it.
void add_loss_terms(Program& program, const Dataflow& flow);

/// The values of a LossTerm, or two undefined tensors for a term that has none.
using TermCount = std::pair<at::Tensor, at::Tensor>;
std::vector<TermCount> read_loss_terms(const Program& program, const Values& values);

/// What to weight the loss by, if not by its samples. It warns once if no one number is right.
std::optional<double> count_of(const std::vector<TermCount>& terms);

}  // namespace xlaunch::detail::exported
