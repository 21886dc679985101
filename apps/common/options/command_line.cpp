#include "apps/common/options/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "apps/common/config/config_names.h"
#include "apps/common/options/split_words.h"
#include "apps/common/options/translation.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/settings.h"

namespace xlaunch {
namespace {

std::string value_name(const SettingSpec& spec) {
  switch (spec.type) {
    case SettingType::kChoice:
      return join(spec.words, "|");
    case SettingType::kInteger:
    case SettingType::kNumber:
      return spec.words.empty() ? "N" : "N|" + join(spec.words, "|");
    case SettingType::kList:
      return "LIST";
    case SettingType::kRange:
      return "[FIRST-LAST]";
    default:
      return "TEXT";
  }
}

void add_setting(CLI::App& app, const SettingSpec& spec) {
  const std::string names = (spec.key == "hardware.processes" ? "-n," : "") + long_name(spec.flag);
  const std::string help =
      concat(spec.help, spec.default_value.empty() ? "" : concat(" [", spec.default_value, ']'));
  CLI::Option* option = spec.type == SettingType::kBoolean
                            ? app.add_flag(names)
                            : app.add_option(names)->type_name(value_name(spec));
  if (holds_lines(spec.key)) option->multi_option_policy(CLI::MultiOptionPolicy::Join);
  option->description(help)->group(
      concat("Settings under [", spec.key.substr(0, spec.key.find('.')), ']'));
}

void add_run_flag(CLI::App& app, const RunFlag& flag) {
  const std::string names =
      (flag.letter == '\0' ? "" : concat('-', flag.letter, ',')) + long_name(flag.name);
  CLI::Option* option = flag.value_name.empty()
                            ? app.add_flag(names)
                            : app.add_option(names)->type_name(std::string(flag.value_name));
  if (flag.repeats) option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  option->description(std::string(flag.help))->group(std::string(flag.group));
}

void declare_flags(CLI::App& app, const Syntax& syntax) {
  app.set_help_flag();
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  for (const RunFlag& flag : syntax.flags) add_run_flag(app, flag);
  for (const SettingSpec& spec : settings_table()) {
    if (table_of(spec.key) != "slurm" || syntax.takes_slurm_settings) add_setting(app, spec);
  }
  for (const RunFlag& flag : run_flags()) {
    if (app.get_option_no_throw(long_name(flag.name)) != nullptr) continue;
    add_run_flag(app, flag);
    if (flag.needs_terminal && syntax.command != "run") app.get_options().back()->group("");
  }
}

/// Old versions of accelerate took --config for --config_file.
void take_accelerate_file(CommandLine& line, std::vector<GivenFlag>& others) {
  const auto file = line.find("config");
  if (!file || (!file->text.ends_with(".yaml") && !file->text.ends_with(".yml"))) return;
  others.insert(others.begin(), {find_other_flag("--config-file"), *file});
  line.flags.erase("config");
}

void resolve_run_flag(const RunFlag& flag, const Environment& environment, CommandLine& line) {
  const std::string name(flag.name);
  const std::string variable = SettingSpec{.flag = flag.name}.variable("PET_");
  if (const auto text = lookup(environment, variable); text && flag.in_torchrun) {
    line.flags.try_emplace(name, FlagValue{*text, variable});
  }
  const auto value = line.find(name);
  if (!value) return;
  // As in torchrun, an empty value is the same as none; only --config must name something.
  const bool is_blank = value->text.empty() && flag.in_torchrun;
  if (flag.value_name.empty() ? !value->is_on() : is_blank) {
    line.flags.erase(name);
  } else if (!flag.refusal.empty()) {
    throw UsageError(
        concat(value->origin, " is a torchrun option that xlaunch cannot honour; ", flag.refusal));
  }
}

}  // namespace

void FlagValue::refuse(std::string_view remedy) const {
  throw UsageError(concat(origin, " cannot be ", quote(text), "; ", remedy));
}

bool FlagValue::is_on() const {
  const auto word = SettingSpec{.type = SettingType::kBoolean}.canonical(text);
  if (!word) refuse("it takes 1 or 0");
  return *word == "true";
}

std::optional<FlagValue> CommandLine::find(std::string_view flag) const {
  const auto found = flags.find(flag);
  if (found == flags.end()) return std::nullopt;
  return found->second;
}

CommandLine parse_command_line(const std::vector<std::string>& words,
                               const Environment& environment, const Syntax& syntax) {
  CLI::App app;
  declare_flags(app, syntax);
  SplitWords parts = split_at_program(app, words);
  std::ranges::reverse(parts.ours);  // CLI11 takes words from the back
  try {
    app.parse(parts.ours);
  } catch (const CLI::ParseError& error) {
    throw UsageError(concat(error.what(), "; see `xlaunch ", syntax.command, " --help`"));
  }

  CommandLine line{.program = std::move(parts.program)};
  const auto repeats = [](const CLI::Option* option) {
    return option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  };
  std::map<const CLI::Option*, std::size_t> seen;
  for (const CLI::Option* option : app.parse_order()) {
    if (!repeats(option)) continue;
    line.repeated.push_back(
        {option->results().at(seen[option]++), long_name(option->get_single_name())});
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->empty() || repeats(option)) continue;
    const std::string& name = option->get_single_name();
    const bool adds_up = option->get_multi_option_policy() == CLI::MultiOptionPolicy::Join;
    line.flags[name] = {adds_up ? join(option->results(), "\n") : option->results().back(),
                        long_name(name)};
  }
  if (line.has("help")) return line;
  for (const RunFlag& flag : run_flags()) {
    resolve_run_flag(flag, environment, line);
    if (flag.needs_terminal && syntax.command != "run" && line.has(flag.name)) {
      throw UsageError(concat(long_name(flag.name), " needs a terminal, which `xlaunch ",
                              syntax.command, "` does not give its ranks; use `xlaunch run`"));
    }
  }
  for (const RunFlag& flag : syntax.flags) resolve_run_flag(flag, environment, line);
  take_accelerate_file(line, parts.others);
  if (parts.others.empty()) {
    note_missing_local_rank(line);
  } else {
    translate(parts.others, environment, syntax.command, line);
  }
  return line;
}

std::vector<std::string> flags_to_pass_on(const CommandLine& line,
                                          const std::vector<std::string_view>& left_out) {
  std::vector<std::string> words;
  for (const auto& [name, value] : line.flags) {
    const SettingSpec* setting = find_setting_by_flag(name);
    if (std::ranges::count(left_out, name) > 0 || (setting && table_of(setting->key) == "slurm"))
      continue;
    words.push_back(concat(long_name(name), '=', value.text));
  }
  return words;
}

std::vector<std::string> run_flags_to_pass_on(const CommandLine& line,
                                              const std::vector<std::string_view>& left_out) {
  std::vector<std::string> words;
  for (const RunFlag& flag : run_flags()) {
    const auto value = line.find(flag.name);
    if (!value || std::ranges::count(left_out, flag.name) > 0) continue;
    words.push_back(long_name(flag.name) + (flag.value_name.empty() ? "" : '=' + value->text));
  }
  return words;
}

std::string run_help(const Syntax& syntax) {
  CLI::App app{std::string(syntax.summary)};
  declare_flags(app, syntax);
  app.usage(concat("Usage: xlaunch ", syntax.command, " [OPTIONS] PROGRAM [ARGUMENTS...]"));
  app.get_formatter()->column_width(34);
  app.footer(
      "Everything after PROGRAM is its own. A .py program runs under PYTHON_EXEC or python3.\n"
      "A setting comes from its flag, else XLAUNCH_<FLAG>, else the config file.");
  return app.help();
}

}  // namespace xlaunch
