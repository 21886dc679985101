#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/options/host_list.h"
#include "apps/common/plan/plan.h"

namespace xlaunch {

/// The only argument of the `xlaunch run` that ssh starts.
inline constexpr std::string_view kRemoteNodeFlag = "--ssh-node";

/// A job whose nodes this launcher starts through ssh.
struct SshPlan {
  struct Node {
    SshHost host;
    std::vector<std::string> command;    // ssh, with all its arguments
    std::vector<std::string> arguments;  // of `xlaunch run` on that host
  };
  Settings settings;
  std::vector<Node> nodes;
  int min_nodes = 1;
  std::string folder;
  Environment variables;
};

/// Nothing unless the settings, or a PBS or LSF job, name hosts. Throws UsageError.
std::optional<SshPlan> make_ssh_plan(const CommandLine& line, const RunOptions& options,
                                     const Environment& inherited);

/// What each node would start on this hardware.
std::vector<LaunchPlan> plan_remote_nodes(const SshPlan& ssh, const Hardware& hardware);

/// Comment lines for a dry run. They name the variables without their values.
std::string describe_session(const SshPlan& ssh, std::size_t node);

}  // namespace xlaunch
