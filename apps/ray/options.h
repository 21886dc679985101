#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/options/command_line.h"

namespace xlaunch {

/// The words after `xlaunch ray`: its own flags, and the rest as `xlaunch run` reads them.
struct RayOptions {
  std::optional<std::string> address;
  std::optional<std::string> results;
  std::string cpus_per_process = "1";
  std::string placement_timeout = "600";
  std::map<std::string, std::string> resources;  // amounts by name
  CommandLine line;
};

/// Throws UsageError.
RayOptions read_ray_options(const std::vector<std::string>& words, const Environment& environment);

std::string ray_help();

}  // namespace xlaunch
