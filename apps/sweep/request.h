#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "apps/sweep/axes.h"

namespace xlaunch::sweep {

/// Which of a metric's logged values is a run's result.
enum class Take : std::uint8_t { kLast, kMax, kMin };

/// What the user asked for, from the flags and the sweep file together.
struct Request {
  CommandLine line;
  std::vector<Axis> axes;
  std::filesystem::path out;
  std::string metric;
  Take take = Take::kLast;
  std::string columns;  // the name of an axis that is not fixed
  std::optional<int> parallel;
};

const Syntax& command_syntax();

/// As parse_command_line, but a .toml file in the place of the program stands for --file, and more
/// flags may follow it.
CommandLine parse_sweep_line(const std::vector<std::string>& words, const Environment& environment);

/// Reads the sweep file. Throws UsageError.
Request read_request(CommandLine line);

}  // namespace xlaunch::sweep
