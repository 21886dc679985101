#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/options/run_flags.h"
#include "lib/contract/settings.h"

namespace xlaunch {

struct FlagValue {
  std::string text;
  std::string origin;  // "--tee" or "PET_TEE"

  /// Throws a UsageError that names the flag and its value.
  [[noreturn]] void refuse(std::string_view remedy) const;
  /// A switch's value. Throws UsageError if it is not a truth value.
  [[nodiscard]] bool is_on() const;
};

/// The words after `xlaunch run`, split at the program.
struct CommandLine {
  std::map<std::string, FlagValue, std::less<>> flags;  // by name; a switch that is off is absent
  std::vector<std::string> program;                     // with its arguments, untouched
  std::vector<FlagValue> repeated;  // of the flags that may be given again, in their order
  /// In place of the config file, when the line has flags of another tool.
  std::optional<Settings> config;
  std::string accelerate_file;  // if one went into that

  [[nodiscard]] bool has(std::string_view flag) const { return flags.contains(flag); }
  [[nodiscard]] std::optional<FlagValue> find(std::string_view flag) const;
};

/// A command that takes the flags of `xlaunch run`.
struct Syntax {
  std::string_view command = "run";
  bool takes_slurm_settings = false;
  std::string_view summary =
      "Starts PROGRAM once for each device, and stops every process when one fails.";
  std::vector<RunFlag> flags;  // beside those of run_flags(), or in place of one of the same name
};

/// Accepts - or _ in a name, and prefixes as torchrun does. PET_* variables stand in for absent
/// flags of run_flags(). The flags of accelerate and deepspeed become ours, with notes on standard
/// error. Throws UsageError for an unknown or a refused flag.
CommandLine parse_command_line(const std::vector<std::string>& words,
                               const Environment& environment, const Syntax& syntax = {});

/// The flags as arguments for another `xlaunch run`, without `left_out` and those of [slurm].
std::vector<std::string> flags_to_pass_on(const CommandLine& line,
                                          const std::vector<std::string_view>& left_out);

/// The same, for the flags of run_flags() alone.
std::vector<std::string> run_flags_to_pass_on(const CommandLine& line,
                                              const std::vector<std::string_view>& left_out);

std::string run_help(const Syntax& syntax = {});

}  // namespace xlaunch
