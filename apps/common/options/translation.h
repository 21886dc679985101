#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/options/command_line.h"
#include "apps/common/options/other_flags.h"

namespace xlaunch {

struct GivenFlag {
  const OtherFlag* flag = nullptr;
  FlagValue value;
};

/// Writes what other tools' flags ask for into `line` as our flags and settings, so that all that
/// reads a line or passes one on knows only ours. Throws UsageError.
void translate(const std::vector<GivenFlag>& given, const Environment& environment,
               std::string_view command, CommandLine& line);

/// A line with none of deepspeed's own flags looks like torchrun's, and is run as that. This says
/// so on standard error if the script's arguments suggest DeepSpeed.
void note_missing_local_rank(const CommandLine& line);

/// A line under translation.
struct Translation {
  const std::vector<GivenFlag>& given;
  const Environment& environment;
  CommandLine& line;
  bool may_use_ssh = true;  // not if SLURM or Ray chooses the hosts
  Settings config;          // what stands for the config file
  std::vector<std::string> notes;

  /// The last value of another tool's flag.
  [[nodiscard]] std::optional<FlagValue> find(std::string_view name) const;
  /// The settings as they stand, without and with a scheduler's allocation.
  [[nodiscard]] Settings settings() const;
  [[nodiscard]] Settings allocated_settings() const;

  /// Throws if a flag has given another value.
  void set_flag(std::string_view name, const FlagValue& value);
  /// With a flag's precedence if `origin` is one, and else with the config file's.
  void set(std::string_view key, const std::string& text, const std::string& origin);
  /// Those tools number GPUs as the machine does, and hardware.gpus counts the visible ones.
  void set_gpus(const std::vector<std::string>& ids, const std::string& origin);
  /// Both tools let a script import from the working folder.
  void add_folder_to_python_path(bool goes_first);
};

void translate_accelerate(Translation& translation);
void translate_deepspeed(Translation& translation);

}  // namespace xlaunch
