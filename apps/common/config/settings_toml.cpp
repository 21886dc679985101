#include "apps/common/config/settings_toml.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "apps/common/config/config_file.h"
#include "apps/common/config/config_names.h"
#include "apps/common/text/quoting.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLineWidth = 100;

std::string toml_string(std::string_view text) {
  return escape_bytes(concat(std::quoted(text)), is_control, "\\u%04x");
}

std::string toml_list(std::string_view text) {
  std::vector<std::string> items = split(text, ',');
  const bool are_numbers = std::ranges::all_of(items, [](const std::string& item) {
    return item == std::to_string(parse_integer(item).value_or(0));
  });
  if (!are_numbers) std::ranges::transform(items, items.begin(), toml_string);
  if (text.size() > kLineWidth) return concat("[\n  ", join(items, ",\n  "), "\n]");
  return concat('[', join(items, ", "), ']');
}

std::string toml_value(const SettingSpec& spec, const std::string& text) {
  if (spec.type == SettingType::kText || spec.type == SettingType::kRange ||
      std::ranges::count(spec.words, text) > 0) {
    return toml_string(text);
  }
  return spec.type == SettingType::kList ? toml_list(text) : text;
}

std::string comment(std::string_view text) {
  std::string lines;
  std::string line = "#";
  for (const std::string& word : split(text, ' ')) {
    if (line.size() + 1 + word.size() > kLineWidth) {
      lines += line + '\n';
      line.resize(1);
    }
    line += ' ' + word;
  }
  return lines + line + '\n';
}

std::string explanation(const SettingSpec& spec) {
  const bool is_choice = spec.type == SettingType::kChoice;
  return comment(spec.help) + (is_choice ? comment(join(spec.words, " | ")) : "");
}

std::string short_toml(const Settings& settings) {
  std::ostringstream out;
  out << "version = " << kConfigVersion << '\n';
  for (const SettingSpec& spec : settings_table()) {
    if (!settings.origin(spec.key)) continue;
    out << spec.key << " = " << toml_value(spec, settings.text(spec.key)) << '\n';
  }
  for (const auto& [name, value] : settings.worker_variables) {
    out << "env." << name << " = " << toml_string(value) << '\n';
  }
  return out.str();
}

}  // namespace

std::string settings_toml(const Settings& settings, Defaults defaults) {
  if (defaults == Defaults::kLeftOut) return short_toml(settings);
  std::ostringstream out;
  if (defaults == Defaults::kCommentedOut) {
    out << comment("Settings for `xlaunch run`. Flags and XLAUNCH_* variables override them.")
        << comment("A setting that is commented out shows its default.");
  }
  out << "version = " << kConfigVersion << '\n';
  for (const std::string& table : config_tables()) {
    out << "\n[" << table << "]\n";
    for (const SettingSpec& spec : settings_table()) {
      if (table_of(spec.key) != table) continue;
      const bool is_live = defaults == Defaults::kWrittenOut || settings.origin(spec.key);
      out << explanation(spec) << (is_live ? "" : "# ") << name_of(spec.key) << " = "
          << toml_value(spec, settings.text(spec.key)) << '\n';
    }
  }
  // [env] is the last table.
  out << comment("Further variables for every process, such as NCCL_DEBUG = \"WARN\"");
  for (const auto& [name, value] : settings.worker_variables) {
    out << name << " = " << toml_string(value) << '\n';
  }
  return out.str();
}

}  // namespace xlaunch
