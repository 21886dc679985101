#include "apps/sweep/request.h"

#include <utility>

#include "apps/sweep/sweep_file.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

Take read_take(const FlagValue& flag) {
  const std::string word = to_lower(trim(flag.text));
  if (word == "last") return Take::kLast;
  if (word == "max") return Take::kMax;
  if (word == "min") return Take::kMin;
  throw UsageError(
      concat(flag.origin, ": take cannot be ", quote(flag.text), "; it is last, max or min"));
}

int read_parallel(const FlagValue& flag) {
  const auto number = parse_integer(trim(flag.text));
  if (!number || *number < 1 || !std::in_range<int>(*number)) {
    throw UsageError(concat(flag.origin, ": parallel cannot be ", quote(flag.text),
                            "; it takes a whole number from 1"));
  }
  return static_cast<int>(*number);
}

void refuse_useless_flags(const CommandLine& line) {
  if (line.has("json")) throw UsageError("--json is for `xlaunch run`; a sweep writes results.csv");
  for (const char* name : {"dry-run", "no-wait", "allow-changes"}) {
    if (line.has("status") && line.has(name)) {
      throw UsageError(concat("--status starts nothing, so leave out --", name));
    }
  }
}

}  // namespace

const Syntax& command_syntax() {
  constexpr std::string_view kGroup = "Sweep";
  // clang-format off
  static const Syntax syntax{
      .command = "sweep",
      .takes_slurm_settings = true,
      .summary = "Runs PROGRAM for each point of a grid, and prints a matrix of the results. Started "
                 "again, it skips the finished runs and resumes the others. A FILE.toml in the "
                 "place of PROGRAM is a sweep file, which more options may follow.",
      .flags = {
          {.name = "file", .value_name = "FILE", .group = kGroup,
           .help = "A TOML file with the program and the grid; `xlaunch sweep FILE.toml` is the same"},
          {.name = "arg", .value_name = "NAME=A,B", .group = kGroup,
           .help = "Give the program --NAME A, then --NAME B; or put them where its arguments say {NAME}",
           .repeats = true},
          {.name = "set", .value_name = "SETTING=A,B", .group = kGroup,
           .help = "Vary a setting, as in precision=fp32,bf16", .repeats = true},
          {.name = "out", .value_name = "DIR", .group = kGroup,
           .help = "Holds a folder for each run, which the program gets as --out FOLDER, or where "
                   "its arguments say {out} [sweep]"},
          {.name = "metric", .value_name = "NAME", .group = kGroup,
           .help = "What to show of each run's metrics.jsonl [loss]"},
          {.name = "take", .value_name = "last|max|min", .group = kGroup,
           .help = "Which of the metric's values [last]"},
          {.name = "columns", .value_name = "NAME", .group = kGroup,
           .help = "What varies along a row of the matrix; by default the last one given"},
          {.name = "parallel", .value_name = "N", .group = kGroup,
           .help = "The most runs at once; by default as many as the devices allow"},
          {.name = "slurm", .group = kGroup, .help = "Submit the runs as a SLURM job array, and wait for it"},
          {.name = "no-wait", .group = kGroup, .help = "With --slurm: submit, and return"},
          {.name = "status", .group = kGroup, .help = "Print the matrix as it stands, and start nothing"},
          {.name = "allow-changes", .group = kGroup,
           .help = "Let a run whose arguments have changed go on from the files that it has"},
          {.name = "dry-run", .group = kGroup,
           .help = "Print the commands, or the sbatch scripts, and start nothing"}}};
  // clang-format on
  return syntax;
}

CommandLine parse_sweep_line(const std::vector<std::string>& words,
                             const Environment& environment) {
  CommandLine line = parse_command_line(words, environment, command_syntax());
  if (line.program.empty() || !to_lower(line.program.front()).ends_with(".toml")) return line;
  if (line.has("file"))
    throw UsageError("a sweep has one file; keep --file or " + line.program.front());
  std::vector<std::string> with_flag = words;
  with_flag[words.size() - line.program.size()].insert(0, "--file=");
  line = parse_command_line(with_flag, environment, command_syntax());
  if (!line.program.empty() && line.program.front().starts_with('-')) {
    throw UsageError("beside a sweep file, give the program an argument with --arg NAME=VALUE");
  }
  return line;
}

Request read_request(CommandLine line) {
  refuse_useless_flags(line);
  Request request;
  if (const auto flag = line.find("file")) {
    SweepFile file = read_sweep_file(flag->text);
    line.flags.insert(file.options.begin(), file.options.end());
    if (line.program.empty()) line.program = std::move(file.program);
    request.axes = std::move(file.axes);
  }
  if (line.program.empty()) {
    throw UsageError(
        "name the program, as in `xlaunch sweep --arg lr=0.1,0.01 ./train`, or with "
        "program = [\"./train\"] in a sweep file");
  }
  request.axes = merge_axes(std::move(request.axes), line);

  const auto text_of = [&](std::string_view name, const std::string& usual) {
    const FlagValue flag = line.find(name).value_or(FlagValue{usual});
    if (flag.text.empty()) throw UsageError(concat(flag.origin, ": ", name, " cannot be empty"));
    return flag.text;
  };
  request.out = text_of("out", "sweep");
  require_local_path(request.out);
  request.metric = text_of("metric", "loss");
  request.columns = choose_columns(line.find("columns"), request.axes);
  if (const auto flag = line.find("take")) request.take = read_take(*flag);
  if (const auto flag = line.find("parallel")) request.parallel = read_parallel(*flag);
  request.line = std::move(line);
  return request;
}

}  // namespace xlaunch::sweep
