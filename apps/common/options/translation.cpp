#include "apps/common/options/translation.h"

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "apps/common/config/config_file.h"
#include "apps/common/hardware/hardware.h"
#include "apps/common/options/run_options.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/scheduler_task.h"

namespace xlaunch {

std::optional<FlagValue> Translation::find(std::string_view name) const {
  std::optional<FlagValue> last;
  for (const auto& [flag, value] : given) {
    if (flag->name == name) last = value;
  }
  return last;
}

Settings Translation::settings() const {
  CommandLine so_far = line;
  so_far.config = config;
  Settings merged = merge_settings(so_far, environment);
  read_rendezvous_options(so_far, environment, merged);
  return merged;
}

Settings Translation::allocated_settings() const {
  Settings merged = settings();
  apply_allocation(environment, merged);
  if (may_use_ssh && !is_given_directly(merged, "cluster.nodes"))
    apply_allocated_hosts(environment, merged);
  return merged;
}

void Translation::set_flag(std::string_view name, const FlagValue& value) {
  const auto earlier = line.find(name);
  if (earlier && earlier->text != value.text && earlier->origin.starts_with("--")) {
    throw UsageError(concat(value.origin, " stands for --", name, ' ', quote(value.text), ", but ",
                            earlier->origin, " makes that ", quote(earlier->text),
                            "; keep one of the two"));
  }
  line.flags.insert_or_assign(std::string(name), value);
}

void Translation::set(std::string_view key, const std::string& text, const std::string& origin) {
  const SettingSpec& spec = *find_setting(key);
  const auto own = line.find(spec.flag);
  if (!origin.starts_with("--")) {
    config.set(key, text, origin);
  } else if (!own || spec.canonical(own->text) != spec.canonical(text)) {
    set_flag(spec.flag, {text, origin});
  }
}

void Translation::set_gpus(const std::vector<std::string>& ids, const std::string& origin) {
  const auto restriction = lookup(environment, "CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> visible = parse_visible_devices(restriction.value_or(""));
  std::vector<std::string> indices;
  for (const std::string& id : ids) {
    const auto found = std::ranges::find(visible, id);
    if (found != visible.end()) indices.push_back(std::to_string(found - visible.begin()));
  }
  const bool are_visible = indices.size() == ids.size();
  if (restriction && !are_visible) {
    notes.push_back(concat(origin, ": xlaunch stays within CUDA_VISIBLE_DEVICES, so ",
                           join(ids, ","), " counts among ", quote(*restriction)));
  }
  set("hardware.gpus", join(are_visible ? indices : ids, ","), origin);
}

void Translation::add_folder_to_python_path(bool goes_first) {
  if (!runs_python(line)) return;
  std::vector<std::string> path = {std::filesystem::current_path().string()};
  if (const auto rest = lookup(with_env_table(environment, config), "PYTHONPATH"))
    path.insert(goes_first ? path.end() : path.begin(), *rest);
  config.worker_variables["PYTHONPATH"] = join(path, ":");
}

void translate(const std::vector<GivenFlag>& given, const Environment& environment,
               std::string_view command, CommandLine& line) {
  if (command == "sweep") {
    throw UsageError(concat("a sweep takes no flag or file of accelerate or deepspeed, such as ",
                            given.front().value.origin,
                            "; use those of --help, and `xlaunch config --import`"));
  }
  Translation translation{.given = given,
                          .environment = environment,
                          .line = line,
                          .may_use_ssh = command != "slurm" && command != "ray"};
  for (const auto& [flag, value] : given) {
    // The value is not shown: it may be a secret key.
    if (!flag->refusal.empty()) {
      throw UsageError(concat(value.origin, " is an option of ",
                              flag->tool == Tool::kAccelerate ? "accelerate" : "deepspeed",
                              " that cannot be honoured: ", flag->refusal));
    }
    if (!flag->note.empty()) translation.notes.push_back(concat(value.origin, ": ", flag->note));
  }
  // accelerate's file takes the place of ours, unless the line names both.
  if (const auto file = line.find("config")) {
    translation.config = read_chosen_config(file->text, environment);
  } else if (!translation.find("config-file")) {
    translation.config = read_chosen_config(std::nullopt, environment);
  }
  const auto is_used = [&](Tool tool) {
    return std::ranges::any_of(given, [&](const GivenFlag& one) { return one.flag->tool == tool; });
  };
  if (is_used(Tool::kDeepSpeed)) translate_deepspeed(translation);
  if (is_used(Tool::kAccelerate)) translate_accelerate(translation);
  line.config = std::move(translation.config);
  if (translation.find("quiet")) return;
  for (const std::string& note : translation.notes) std::cerr << "xlaunch: " << note << '\n';
}

}  // namespace xlaunch
