#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/options/command_line.h"
#include "apps/common/options/output_options.h"
#include "apps/common/options/rendezvous_options.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// What the user asked for, from flags, variables and the config file together.
struct RunOptions {
  Settings settings;
  std::vector<std::string> argv;                   // of each worker
  std::optional<std::ptrdiff_t> local_rank_index;  // where --local_rank=N goes into argv
  std::optional<std::string> python_script;
  std::string role = "default";
  std::optional<std::string> run_id;
  std::optional<int> debug_rank;
  RendezvousOptions rendezvous;
  OutputOptions output;
  bool is_dry_run = false;
  bool prints_json = false;

  [[nodiscard]] bool is_cpu_only() const { return settings.text("hardware.device") == "cpu"; }
};

/// Reads the config file. Throws UsageError.
RunOptions read_run_options(const CommandLine& line, const Environment& environment);

/// The settings of the config file, the variables and the flags. Throws UsageError.
Settings merge_settings(const CommandLine& line, const Environment& environment);

/// Whether the program is a Python script or module.
bool runs_python(const CommandLine& line);

/// The launcher's environment, overridden by the [env] table.
Environment with_env_table(const Environment& inherited, const Settings& settings);

}  // namespace xlaunch
