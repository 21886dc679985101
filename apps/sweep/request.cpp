#include "apps/sweep/request.h"

#include <algorithm>
#include <set>
#include <utility>

#include "apps/sweep/sweep_file.h"
#include "lib/config_names.h"
#include "lib/error.h"
#include "lib/text.h"

namespace xlaunch::sweep {
namespace {

const SettingSpec* setting_called(std::string_view name, std::string_view origin) {
  const std::string key = name == "n" ? "processes" : canonical_key(name);
  std::vector<const SettingSpec*> found;
  for (const SettingSpec& spec : settings_table()) {
    if (spec.key == key || canonical_key(spec.flag) == key) return &spec;
    if (name_of(spec.key) == key) found.push_back(&spec);
  }
  if (found.size() != 1) throw UsageError(concat(origin, ": ", unknown_key_message(name)));
  return found.front();
}

Axis axis_from_flag(const FlagValue& flag) {
  const std::size_t equals = flag.text.find('=');
  if (equals == std::string::npos) {
    throw UsageError(concat(flag.origin, " cannot be ", quote(flag.text), "; write NAME=A,B,C"));
  }
  const std::string name(trim(flag.text.substr(0, equals)));
  std::vector<std::string> values = split(flag.text.substr(equals + 1), ',');
  if (std::ranges::count(values, "") > 0) {
    throw UsageError(concat(flag.origin, ' ', quote(flag.text),
                            " has an empty value; remove a comma, or use a sweep file"));
  }
  if (flag.origin == "--set") return setting_axis(name, std::move(values), flag.origin);
  return {.name = name, .values = std::move(values), .origin = flag.origin};
}

/// "--lr" and "lr" are one argument.
std::string_view bare(std::string_view name) {
  return name.substr(std::min(name.find_first_not_of('-'), name.size()));
}

/// An axis of the flags takes the place of the file's.
void add_flag_axes(const CommandLine& line, std::vector<Axis>& axes) {
  std::set<std::string> replaced;
  for (const FlagValue& flag : line.repeated) {
    Axis axis = axis_from_flag(flag);
    const auto old = std::ranges::find_if(axes, [&](const Axis& other) {
      return bare(other.name) == bare(axis.name) && other.setting == axis.setting;
    });
    if (!replaced.emplace(bare(axis.name)).second || old == axes.end()) {
      axes.push_back(std::move(axis));
      continue;
    }
    const auto is_boolean = [](const std::string& text) {
      return text == "true" || text == "false";
    };
    axis.is_switch = old->is_switch && std::ranges::all_of(axis.values, is_boolean);
    axis.is_fixed = old->is_fixed && axis.values.size() == 1;
    *old = std::move(axis);
  }
}

void check_axis(const Axis& axis) {
  const auto refuse = [&](const auto&... why) {
    throw UsageError(concat(axis.origin, ": ", quote(axis.name), ' ', why...));
  };
  if (bare(axis.name).empty() || std::ranges::any_of(axis.name, is_control) ||
      axis.name.find_first_of(" {}=") != std::string::npos) {
    refuse("is not the name of an argument; write one such as lr or batch-size");
  }
  if (bare(axis.name) == "out") refuse("is each run's own folder; name the sweep's with --out");
  if (axis.values.empty()) refuse("has no value; give it at least one");
  std::set<std::string_view> seen;
  for (const std::string& value : axis.values) {
    if (value.find('\0') != std::string::npos) refuse("cannot hold a NUL");
    if (!seen.insert(value).second) refuse("has the value ", quote(value), " twice; keep one");
  }
}

void check_axes(const std::vector<Axis>& axes) {
  std::map<std::string_view, std::string_view> origins;
  for (const Axis& axis : axes) {
    check_axis(axis);
    if (const auto [first, is_new] = origins.emplace(bare(axis.name), axis.origin); !is_new) {
      throw UsageError(concat(axis.origin, ": ", quote(axis.name), " is already given by ",
                              first->second, "; keep one of the two"));
    }
  }
}

/// A flag wins over a setting that the file fixes, but must not flatten an axis unnoticed.
void settle_settings(const CommandLine& line, std::vector<Axis>& axes) {
  const bool uses_slurm = line.has("slurm");
  const auto is_unused = [&](const SettingSpec* spec) {
    return spec != nullptr && table_of(spec->key) == "slurm" && !uses_slurm;
  };
  for (const auto& [name, flag] : line.flags) {
    if (is_unused(find_setting_by_flag(name)) || (name == "no-wait" && !uses_slurm)) {
      throw UsageError(flag.origin + " needs --slurm");
    }
  }
  std::erase_if(axes, [&](const Axis& axis) {
    const bool has_flag = axis.setting != nullptr && line.has(axis.setting->flag);
    if (!has_flag && !is_unused(axis.setting)) return false;
    if (axis.is_fixed) return true;
    if (!has_flag) throw UsageError(concat(axis.origin, ": ", axis.setting->key, " needs --slurm"));
    throw UsageError(concat("--", axis.setting->flag, " fixes what ", axis.origin,
                            " varies; to narrow it, write --set ", axis.name, '=',
                            line.flags.find(axis.setting->flag)->second.text));
  });
}

std::string choose_columns(const std::optional<FlagValue>& wanted, const std::vector<Axis>& axes) {
  std::vector<std::string> names;
  for (const Axis& axis : axes) {
    if (axis.is_fixed) continue;
    names.push_back(axis.name);
    if (wanted && bare(wanted->text) == bare(axis.name)) return axis.name;
  }
  if (names.empty()) {
    throw UsageError(
        "a sweep needs something to vary: give --arg lr=0.1,0.01 or --set precision=fp32,bf16 "
        "before the program, or a list of values in the sweep file");
  }
  if (!wanted) return names.back();
  throw UsageError(concat(wanted->origin, ": the columns cannot be ", quote(wanted->text),
                          "; the sweep varies ", join(names, ", ")));
}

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

void refuse_idle_flags(const CommandLine& line) {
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
                 "again, it skips the finished runs and resumes the others.",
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
           .help = "Start a run again in its folder although its arguments have changed"},
          {.name = "dry-run", .group = kGroup,
           .help = "Print the commands, or the sbatch scripts, and start nothing"}}};
  // clang-format on
  return syntax;
}

CommandLine parse_sweep_line(const std::vector<std::string>& words,
                             const Environment& environment) {
  CommandLine line = parse_command_line(words, environment, command_syntax());
  if (line.program.empty() || !line.program.front().ends_with(".toml")) return line;
  if (line.has("file"))
    throw UsageError("a sweep has one file; keep --file or " + line.program.front());
  std::vector<std::string> with_flag = words;
  with_flag[words.size() - line.program.size()].insert(0, "--file=");
  return parse_command_line(with_flag, environment, command_syntax());
}

Axis setting_axis(std::string_view name, std::vector<std::string> values, std::string origin) {
  const SettingSpec* spec = setting_called(name, origin);
  for (std::string& value : values) {
    Settings trial;
    trial.set(spec->key, value, origin);
    value = trial.text(spec->key);
  }
  return {.name = std::string(name_of(spec->key)),
          .values = std::move(values),
          .origin = std::move(origin),
          .setting = spec};
}

Request read_request(CommandLine line) {
  refuse_idle_flags(line);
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
  add_flag_axes(line, request.axes);
  check_axes(request.axes);
  settle_settings(line, request.axes);

  const auto text_of = [&](std::string_view name, const std::string& usual) {
    const FlagValue flag = line.find(name).value_or(FlagValue{usual});
    if (flag.text.empty()) throw UsageError(concat(flag.origin, ": ", name, " cannot be empty"));
    return flag.text;
  };
  request.out = text_of("out", "sweep");
  request.metric = text_of("metric", "loss");
  request.columns = choose_columns(line.find("columns"), request.axes);
  if (const auto flag = line.find("take")) request.take = read_take(*flag);
  if (const auto flag = line.find("parallel")) request.parallel = read_parallel(*flag);
  request.line = std::move(line);
  return request;
}

}  // namespace xlaunch::sweep
