#include "apps/common/config/config_names.h"

#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

/// The row that a name points to, whatever table it was written in.
const SettingSpec* setting_meant_by(std::string_view name) {
  std::vector<std::string> spellings;
  std::vector<const SettingSpec*> owners;
  for (const SettingSpec& spec : settings_table()) {
    for (const auto& spelling : {std::string(name_of(spec.key)), canonical_key(spec.flag),
                                 concat(table_of(spec.key), '_', name_of(spec.key))}) {
      spellings.push_back(spelling);
      owners.push_back(&spec);
    }
  }
  const auto nearest = nearest_word(name, spellings);
  return nearest ? owners[*nearest] : nullptr;
}

/// accelerate's keys are ours with a word in front: mixed_precision, num_processes.
const SettingSpec* setting_at_end_of(std::string_view name) {
  const auto& table = settings_table();
  const auto found = std::ranges::find_if(table, [&](const SettingSpec& spec) {
    return name.ends_with(concat('_', name_of(spec.key)));
  });
  return found == table.end() ? nullptr : &*found;
}

bool is_known_variable(std::string_view name) {
  return name == "XLAUNCH_CONFIG" || name == "XLAUNCH_STATUS_FILE" || name == "XLAUNCH_CACHE" ||
         name == "XLAUNCH_RANK_OWNER" || name == "XLAUNCH_ATTEMPT" ||
         name.starts_with("XLAUNCH_TEST_") ||
         std::ranges::any_of(settings_table(),
                             [&](const SettingSpec& spec) { return spec.variable() == name; });
}

}  // namespace

std::string_view table_of(std::string_view key) {
  const auto dot = key.rfind('.');
  return dot == std::string_view::npos ? "" : key.substr(0, dot);
}

std::string_view name_of(std::string_view key) { return key.substr(key.rfind('.') + 1); }

bool holds_lines(std::string_view key) { return key == "slurm.setup" || key == "slurm.directives"; }

std::vector<std::string> config_tables() {
  std::vector<std::string> tables;
  for (const SettingSpec& spec : settings_table()) {
    if (std::ranges::count(tables, table_of(spec.key)) == 0) {
      tables.emplace_back(table_of(spec.key));
    }
  }
  tables.emplace_back("env");
  return tables;
}

const SettingSpec* find_setting_by_flag(std::string_view flag) {
  const auto& table = settings_table();
  const auto found = std::ranges::find(table, flag, &SettingSpec::flag);
  return found == table.end() ? nullptr : &*found;
}

std::string canonical_key(std::string_view key) {
  std::string canonical = to_lower(trim(key));
  std::ranges::replace_if(canonical, [](char c) { return c == '-' || c == ' '; }, '_');
  return canonical;
}

std::string unknown_table_message(std::string_view table) {
  const std::string suggestion = did_you_mean(table, config_tables());
  return concat(
      "unknown table ", quote(table),
      suggestion.empty() ? "; the tables are " + join(config_tables(), ", ") : suggestion);
}

std::string unknown_key_message(std::string_view key) {
  const std::string table = canonical_key(table_of(key));
  const std::string name = canonical_key(name_of(key));
  std::vector<std::string> neighbours;
  if (table.empty()) neighbours.emplace_back("version");
  for (const SettingSpec& spec : settings_table()) {
    if (table_of(spec.key) == table) neighbours.emplace_back(name_of(spec.key));
  }

  const std::string unknown = concat("unknown key ", quote(key));
  if (nearest_word(name, neighbours)) return unknown + did_you_mean(name, neighbours);
  if (name == "version") return unknown + "; it belongs on the first line, above every table";
  const SettingSpec* meant = setting_meant_by(name);
  if (meant == nullptr) meant = setting_at_end_of(name);
  if (meant != nullptr) {
    const std::string_view home = table_of(meant->key);
    return concat(unknown, "; did you mean ", quote(name_of(meant->key)),
                  home == table ? "" : concat(" under [", home, "]"), '?');
  }
  if (table.empty()) {
    return concat(unknown, "; settings go under one of the tables ", join(config_tables(), ", "));
  }
  return concat(unknown, "; [", table, "] takes ", join(neighbours, ", "));
}

void refuse_misspelt_variables(const Environment& environment) {
  constexpr std::string_view kPrefix = "XLAUNCH_";
  for (const auto& [variable, value] : environment) {
    if (!variable.starts_with(kPrefix) || trim(value).empty() || is_known_variable(variable)) {
      continue;
    }
    const std::string name = canonical_key(variable.substr(kPrefix.size()));
    const SettingSpec* meant = setting_meant_by(name);
    if (meant != nullptr || nearest_word(name, {"config"})) {
      throw UsageError(concat("unknown variable ", quote(variable), "; did you mean ",
                              quote(meant ? meant->variable() : "XLAUNCH_CONFIG"), '?'));
    }
  }
}

}  // namespace xlaunch
