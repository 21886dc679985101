#include "apps/common/options/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iterator>

#include "apps/common/config/config_names.h"
#include "apps/common/options/other_flags.h"
#include "apps/common/options/translation.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/settings.h"

namespace xlaunch {
namespace {

std::string long_name(std::string_view name) { return "--" + std::string(name); }

std::string value_name(const SettingSpec& spec) {
  switch (spec.type) {
    case SettingType::kChoice:
      return join(spec.words, "|");
    case SettingType::kInteger:
    case SettingType::kNumber:
      return spec.words.empty() ? "N" : "N|" + join(spec.words, "|");
    case SettingType::kList:
      return "LIST";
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
    if (app.get_option_no_throw(long_name(flag.name)) == nullptr) add_run_flag(app, flag);
  }
}

/// One of the two is set.
struct KnownFlag {
  const CLI::Option* ours = nullptr;
  const OtherFlag* other = nullptr;
};

/// The flags of ours that a prefix may stand for.
std::vector<std::string> own_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options())
    names.push_back(long_name(option->get_single_name()));
  for (const RunFlag& flag : run_flags()) {
    if (flag.needs_full_name) std::erase(names, long_name(flag.name));
  }
  return names;
}

/// A prefix of ours goes before a prefix of deepspeed's, so that no flag of another tool changes
/// what a line of ours means. accelerate takes no prefixes.
KnownFlag find_flag(const CLI::App& app, const std::string& written, std::string_view next_word) {
  std::string name = written;
  std::ranges::replace(name, '_', '-');
  if (const CLI::Option* exact = app.get_option_no_throw(name)) return {.ours = exact};
  for (const SettingSpec& spec : settings_table()) {
    if (long_name(spec.flag) == name) throw UsageError(written + " is a flag of `xlaunch slurm`");
  }

  std::vector<std::string> names = own_names(app);
  std::vector<std::string> completions;
  std::ranges::copy_if(names, std::back_inserter(completions),
                       [&](const std::string& own) { return own.starts_with(name); });
  // `--cpu 4` is short for --cpus-per-task or --cpus-per-process; accelerate's takes no value.
  const bool has_count = parse_number(next_word) || to_lower(next_word) == "auto";
  const OtherFlag* other = find_other_flag(name);
  if (other != nullptr && (completions.size() != 1 || !has_count)) return {.other = other};
  if (completions.size() == 1) return {.ours = app.get_option(completions.front())};
  if (completions.empty()) {
    for (const OtherFlag& flag : other_flags()) {
      names.push_back(spell_with_underscores(flag.name));
      if (flag.tool != Tool::kDeepSpeed || !long_name(flag.name).starts_with(name)) continue;
      completions.push_back(names.back());
      other = &flag;
    }
    if (completions.size() == 1) return {.other = other};
  }
  if (completions.size() > 1) {
    throw UsageError(concat(written, " could be ", join(completions, " or "), "; write it out"));
  }
  const std::string guess = did_you_mean(name, names);
  throw UsageError(concat("unknown flag ", quote(written),
                          guess.empty() ? "; the program's own flags go after its name, and "
                                          "--help lists ours"
                                        : guess));
}

bool is_flag(std::string_view word) { return word.size() > 1 && word.starts_with('-'); }

/// Our flags, normalised for CLI11, and the program's words, which CLI11 must never see.
struct SplitWords {
  std::vector<std::string> ours;
  std::vector<GivenFlag> others;
  std::vector<std::string> program;
};

bool is_on(const FlagValue& value) {
  const auto word = SettingSpec{.type = SettingType::kBoolean}.canonical(value.text);
  if (!word) value.refuse("it takes 1 or 0");
  return *word == "true";
}

SplitWords split_at_program(const CLI::App& app, const std::vector<std::string>& words) {
  SplitWords parts;
  auto next = words.begin();
  while (next != words.end() && is_flag(*next)) {
    const std::string& word = *next++;
    if (word == "--") break;
    const std::size_t name_end = word.starts_with("--") ? word.find('=') : 2;
    const std::string written = word.substr(0, name_end);
    std::optional<std::string> value;
    if (name_end < word.size()) value = word.substr(name_end + (word[name_end] == '=' ? 1 : 0));
    const auto take_value = [&](const std::string& name, std::string_view kind) {
      if (!value && (next == words.end() || next->starts_with("--"))) {
        throw UsageError(concat(name, " needs a value: ", name, ' ', kind));
      }
      return value ? *value : *next++;
    };

    const auto [ours, other] =
        find_flag(app, written, value.value_or(next == words.end() ? "" : *next));
    if (other != nullptr) {
      const std::string name =
          spell_with_underscores(other->is_family() ? written.substr(2) : other->name);
      if (other->implies.empty()) {
        parts.others.push_back({other, {take_value(name, "VALUE"), name}});
      } else if (!value || is_on({*value, name})) {
        parts.others.push_back({other, {std::string(other->implies), name}});
      }
    } else if (const std::string name = long_name(ours->get_single_name());
               ours->get_items_expected_max() == 0) {
      parts.ours.push_back(value ? concat(name, '=', *value) : name);
    } else {
      parts.ours.insert(parts.ours.end(), {name, take_value(name, ours->get_type_name())});
    }
  }
  parts.program.assign(next, words.end());
  return parts;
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
  if (flag.value_name.empty() ? !is_on(*value) : is_blank) {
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
  for (const RunFlag& flag : run_flags()) resolve_run_flag(flag, environment, line);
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
