#pragma once

#include <optional>
#include <string>

#include "apps/common/options/output_options.h"
#include "apps/common/plan/plan.h"

// Whether the hard limit on open files allows a job, so that it does not fail half-way.
namespace xlaunch {

/// A message with the remedy, if the limit is too low for this node's ranks.
std::optional<std::string> check_open_file_limit(const LaunchPlan& plan,
                                                 const OutputOptions& output);

/// The same for ssh sessions to this many hosts.
std::optional<std::string> check_open_file_limit(std::size_t hosts);

}  // namespace xlaunch
