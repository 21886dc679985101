#include "apps/common/config/config_file.h"

#include <algorithm>
#include <cctype>

#include "apps/common/config/config_names.h"
#include "apps/common/config/toml_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/config_path.h"
#include "lib/contract/worker_env.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

bool is_variable_name(std::string_view name) {
  const auto is_word_character = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, is_word_character);
}

class ConfigReader {
 public:
  explicit ConfigReader(const fs::path& file) : file_(file, "config file") {}

  Settings read() && {
    for (const TomlEntry& entry : file_.entries(
             kConfigVersion, "upgrade xlaunch, or write a new file with `xlaunch config`")) {
      read_top_level(entry);
    }
    return std::move(settings_);
  }

 private:
  void read_top_level(const TomlEntry& entry) {
    const std::string name = canonical_key(entry.name);
    const bool is_known_table = std::ranges::count(config_tables(), name) > 0;
    const toml::table* table = entry.node->as_table();
    if (table == nullptr && is_known_table) {
      file_.refuse(*entry.node, name, " is a table; write [", name, "] on a line above its keys");
    }
    if (table == nullptr) {
      read_setting(entry.name, *entry.node);
      return;
    }
    if (!is_known_table) file_.refuse(*table, unknown_table_message(entry.name));
    for (const TomlEntry& child : in_file_order(*table)) {
      if (name == "env") {
        read_worker_variable(child.name, *child.node);
      } else {
        read_setting(concat(name, '.', child.name), *child.node);
      }
    }
  }

  void read_setting(const std::string& written_key, const toml::node& node) {
    const SettingSpec* spec = find_setting(canonical_key(written_key));
    if (spec == nullptr) file_.refuse(node, unknown_key_message(written_key));
    if (const auto earlier = settings_.origin(spec->key)) {
      file_.refuse(node, spec->key, " is already set at ", *earlier, "; keep one of the two");
    }
    const bool is_lines = holds_lines(spec->key) && node.is_array();
    // SLURM's time, memory and GPU count are text, but may be written as a whole number.
    const bool is_amount = table_of(spec->key) == "slurm" && node.is_integer();
    const bool is_text = spec->type == SettingType::kText && !is_lines && !is_amount;
    const auto text = is_lines || (spec->type == SettingType::kList && node.is_array())
                          ? list_text(*node.as_array(), is_lines ? "\n" : ",")
                          : scalar_text(node);
    if (!text || (is_text && !node.is_string())) {
      file_.refuse(node, spec->key, " cannot be ", kind_of(node), "; it takes ",
                   spec->valid_values(), is_text ? " in quotes" : "");
    }
    settings_.set(spec->key, *text, file_.location_of(node));
  }

  void read_worker_variable(const std::string& name, const toml::node& node) {
    if (!is_variable_name(name)) {
      file_.refuse(node, quote(name),
                   " under [env] is not a variable's name; use letters, digits and _");
    }
    for (const SettingSpec& spec : settings_table()) {
      // The second test catches a setting that was appended to a file which ends with [env].
      if (name == spec.variable() || name == name_of(spec.key)) {
        file_.refuse(node, "env.", name, " would not change the setting; write ", name_of(spec.key),
                     " under [", table_of(spec.key), "]");
      }
    }
    if (set_by_launcher_.contains(name)) {
      file_.refuse(node, "env.", name, " is set by xlaunch for each process; remove it");
    }
    // TOML does not keep the spelling of 9.0 or 1.10, and the program would see another text.
    const auto text = node.is_floating_point() ? std::nullopt : scalar_text(node);
    if (!text) file_.refuse(node, "env.", name, " cannot be ", kind_of(node), "; put it in quotes");
    if (text->find('\0') != std::string::npos)
      file_.refuse(node, "env.", name, " cannot hold a NUL");
    if (!settings_.worker_variables.emplace(name, *text).second) {
      file_.refuse(node, "env.", name, " is set twice; keep one of the two");
    }
  }

  TomlFile file_;
  Environment set_by_launcher_ = write_worker_env({}, {});
  Settings settings_;
};

}  // namespace

Settings read_config_file(const fs::path& file) { return ConfigReader(file).read(); }

Settings load_settings(const std::optional<fs::path>& config_flag, const Environment& environment) {
  return apply_variables(read_chosen_config(config_flag, environment), environment);
}

Settings read_chosen_config(const std::optional<fs::path>& config_flag,
                            const Environment& environment) {
  if (config_flag && config_flag->empty()) throw UsageError("--config needs the name of a file");
  const auto file = config_flag ? config_flag : find_config_file(environment);
  return file ? read_config_file(*file) : Settings{};
}

Settings apply_variables(const Settings& written, const Environment& environment) {
  refuse_misspelt_variables(environment);
  Settings settings = filter_settings(written, [&](const SettingSpec& spec, const std::string&) {
    return written.text(spec.key) != spec.default_value;
  });
  settings.set_from_variables(environment, "PET_");
  settings.set_from_variables(environment, "XLAUNCH_");
  return settings;
}

void drop_launcher_variables(Environment& environment) {
  std::erase_if(environment, [](const auto& entry) { return entry.first.starts_with("PET_"); });
  for (const SettingSpec& spec : settings_table()) environment.erase(spec.variable());
}

Settings filter_settings(const Settings& settings, const SettingFilter& keeps) {
  Settings kept;
  kept.worker_variables = settings.worker_variables;
  for (const SettingSpec& spec : settings_table()) {
    const auto origin = settings.origin(spec.key);
    if (origin && keeps(spec, *origin)) kept.set(spec.key, settings.text(spec.key), *origin);
  }
  return kept;
}

}  // namespace xlaunch
