#include "apps/sweep/axes.h"

#include <algorithm>
#include <set>

#include "apps/common/config/config_names.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

/// Null for a name that fits none, or several.
const SettingSpec* setting_called(std::string_view name) {
  const std::string key = name == "n" ? "processes" : canonical_key(name);
  std::vector<const SettingSpec*> found;
  for (const SettingSpec& spec : settings_table()) {
    if (spec.key == key || canonical_key(spec.flag) == key) return &spec;
    if (name_of(spec.key) == key) found.push_back(&spec);
  }
  return found.size() == 1 ? found.front() : nullptr;
}

Axis axis_from_flag(const FlagValue& flag) {
  const std::size_t equals = flag.text.find('=');
  if (equals == std::string::npos) flag.refuse("write NAME=A,B,C");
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

/// An axis from a flag replaces the file's.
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

/// A flag overrides a setting that the file fixes, but must not silently remove an axis.
void resolve_settings(const CommandLine& line, std::vector<Axis>& axes) {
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

}  // namespace

Axis setting_axis(std::string_view name, std::vector<std::string> values, std::string origin) {
  const SettingSpec* spec = setting_called(name);
  if (spec == nullptr) throw UsageError(concat(origin, ": ", unknown_key_message(name)));
  for (std::string& value : values) {
    Settings scratch;
    scratch.set(spec->key, value, origin);
    value = scratch.text(spec->key);
  }
  return {.name = std::string(name_of(spec->key)),
          .values = std::move(values),
          .origin = std::move(origin),
          .setting = spec};
}

std::vector<Axis> merge_axes(std::vector<Axis> of_file, const CommandLine& line) {
  std::vector<Axis> axes = std::move(of_file);
  add_flag_axes(line, axes);
  check_axes(axes);
  resolve_settings(line, axes);
  return axes;
}

std::string choose_columns(const std::optional<FlagValue>& wanted, const std::vector<Axis>& axes) {
  std::vector<std::string> names;
  for (const Axis& axis : axes) {
    if (axis.is_fixed) continue;
    names.push_back(axis.name);
    if (!wanted) continue;
    if (bare(wanted->text) == bare(axis.name) ||
        (axis.setting && axis.setting == setting_called(wanted->text)))
      return axis.name;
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

}  // namespace xlaunch::sweep
