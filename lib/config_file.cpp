#include "lib/config_file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

// The parser recurses on nested values, and no setting needs more than three levels.
#define TOML_MAX_NESTED_VALUES 8
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include "lib/config_names.h"
#include "lib/config_path.h"
#include "lib/config_text.h"
#include "lib/error.h"
#include "lib/text.h"
#include "lib/worker_env.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::ptrdiff_t kMostDotsInLine = 1000;

/// The likely cure for a line that is not TOML.
std::string syntax_advice(std::string_view line, std::string_view parser_message) {
  const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
  if (parser_message.find("utf-8") != std::string_view::npos) return "save the file as UTF-8";
  if (parser_message.find("redefine") != std::string_view::npos) return "keep one of the two";
  if (has("\u201C") || has("\u201D") || has("\u2018") || has("\u2019")) {
    return "replace the curly quotes with straight ones";
  }
  if (has("\u00A0") || has("\u200B") || has("\uFEFF")) {
    return "the line holds an invisible character; type it again";
  }
  if (line.starts_with(';') || line.starts_with("//")) return "a comment starts with #";
  if (line.starts_with("```")) return "remove the lines of Markdown's code fence";
  if (line.starts_with('[')) return "a table is written like [training]";
  if (!has("=")) return "this file is TOML, where a setting is written key = value";
  if (has("\\")) return "put text that holds backslashes in 'single quotes'";
  if (!has("\"") && !has("'")) return "text goes in \"quotes\", and true and false in lower case";
  return "a setting is written key = \"text\" or key = 4";
}

toml::table parse_toml(const fs::path& file) {
  const std::string text = read_config_text(file);
  const std::vector<std::string> lines = split(text, '\n');
  // The parser recurses once for each part of a dotted key, and sets no limit of its own.
  for (std::size_t index = 0; index < lines.size(); ++index) {
    if (std::ranges::count(lines[index], '.') > kMostDotsInLine) {
      throw UsageError(concat(file.string(), ':', index + 1,
                              ": nested too deeply (a line may hold ", kMostDotsInLine,
                              " dots); a key is written table.name at most"));
    }
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const std::size_t number = error.source().begin.line;
    const std::string line = number >= 1 && number <= lines.size() ? lines[number - 1] : "";
    throw UsageError(concat(file.string(), ':', number, ": cannot read ", quote(line), "; ",
                            syntax_advice(line, error.description()), " (", error.description(),
                            ')'));
  }
}

/// Nothing for a table, an array or a date.
std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
  if (const auto* number = node.as_floating_point()) {
    std::array<char, 32> digits{};
    return std::string(digits.data(),
                       std::to_chars(digits.begin(), digits.end(), number->get()).ptr);
  }
  return std::nullopt;
}

std::optional<std::string> list_text(const toml::array& array, std::string_view separator) {
  std::vector<std::string> items;
  for (const toml::node& element : array) {
    const auto item = scalar_text(element);
    if (!item) return std::nullopt;
    items.push_back(*item);
  }
  return join(items, separator);
}

std::string_view kind_of(const toml::node& node) {
  if (node.is_table()) return "a table";
  if (node.is_array()) return "this list";
  if (node.is_number()) return "a bare number";
  return node.is_boolean() ? "true or false" : "a date or a time";
}

bool is_variable_name(std::string_view name) {
  const auto is_word_character = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, is_word_character);
}

struct Entry {
  std::string name;  // as it was written
  const toml::node* node;
};

/// toml++ sorts keys by name, but a user expects to hear of the first mistake first.
std::vector<Entry> in_file_order(const toml::table& table) {
  std::vector<Entry> entries;
  for (const auto& [key, node] : table) entries.push_back({std::string(key.str()), &node});
  std::ranges::sort(entries, std::less{},
                    [](const Entry& entry) { return entry.node->source().begin.line; });
  return entries;
}

class ConfigReader {
 public:
  explicit ConfigReader(fs::path file) : file_(std::move(file)) {}

  Settings read() && {
    const toml::table document = parse_toml(file_);
    const std::vector<Entry> entries = in_file_order(document);
    // The version comes first, as it explains any key that is unknown to this program.
    for (const Entry& entry : entries) {
      if (canonical_key(entry.name) == "version") check_version(*entry.node);
    }
    for (const Entry& entry : entries) {
      if (canonical_key(entry.name) != "version") read_top_level(entry);
    }
    return std::move(settings_);
  }

 private:
  std::string place_of(const toml::node& node) const {
    return concat(file_.string(), ':', node.source().begin.line);
  }

  template <typename... Parts>
  [[noreturn]] void refuse(const toml::node& node, const Parts&... why) const {
    throw UsageError(concat(place_of(node), ": ", why...));
  }

  void check_version(const toml::node& node) const {
    const std::string text = scalar_text(node).value_or("");
    const double version = parse_number(trim(text)).value_or(0);
    if (version > kConfigVersion) {
      refuse(node, "this file is of version ", trim(text), ", but this xlaunch reads version ",
             kConfigVersion, "; upgrade xlaunch, or write a new file with `xlaunch config`");
    }
    if (version != kConfigVersion) refuse(node, "version must be ", kConfigVersion);
  }

  void read_top_level(const Entry& entry) {
    const std::string name = canonical_key(entry.name);
    const bool is_known_table = std::ranges::count(config_tables(), name) > 0;
    const toml::table* table = entry.node->as_table();
    if (table == nullptr && is_known_table) {
      refuse(*entry.node, name, " is a table; write [", name, "] on a line above its keys");
    }
    if (table == nullptr) {
      read_setting(entry.name, *entry.node);
      return;
    }
    if (!is_known_table) refuse(*table, unknown_table_message(entry.name));
    for (const Entry& child : in_file_order(*table)) {
      if (name == "env") {
        read_worker_variable(child.name, *child.node);
      } else {
        read_setting(concat(name, '.', child.name), *child.node);
      }
    }
  }

  void read_setting(const std::string& written_key, const toml::node& node) {
    const SettingSpec* spec = find_setting(canonical_key(written_key));
    if (spec == nullptr) refuse(node, unknown_key_message(written_key));
    if (const auto earlier = settings_.origin(spec->key)) {
      refuse(node, spec->key, " is already set at ", *earlier, "; keep one of the two");
    }
    const bool is_lines = holds_lines(spec->key) && node.is_array();
    // SLURM's time, memory and GPUs are text in its own forms, of which a whole number is one.
    const bool is_amount = table_of(spec->key) == "slurm" && node.is_integer();
    const bool is_text = spec->type == SettingType::kText && !is_lines && !is_amount;
    const auto text = is_lines || (spec->type == SettingType::kList && node.is_array())
                          ? list_text(*node.as_array(), is_lines ? "\n" : ",")
                          : scalar_text(node);
    if (!text || (is_text && !node.is_string())) {
      refuse(node, spec->key, " cannot be ", kind_of(node), "; it takes ", spec->valid_values(),
             is_text ? " in quotes" : "");
    }
    settings_.set(spec->key, *text, place_of(node));
  }

  void read_worker_variable(const std::string& name, const toml::node& node) {
    if (!is_variable_name(name)) {
      refuse(node, quote(name), " under [env] is not a variable's name; use letters, digits and _");
    }
    for (const SettingSpec& spec : settings_table()) {
      // The second test catches a setting that was appended to a file which ends with [env].
      if (name == spec.variable() || name == name_of(spec.key)) {
        refuse(node, "env.", name, " would not change the setting; write ", name_of(spec.key),
               " under [", table_of(spec.key), "]");
      }
    }
    if (set_by_launcher_.contains(name)) {
      refuse(node, "env.", name, " is set by xlaunch for each process; remove it");
    }
    // TOML does not keep the spelling of 9.0 or 1.10, and the program would see another text.
    const auto text = node.is_floating_point() ? std::nullopt : scalar_text(node);
    if (!text) refuse(node, "env.", name, " cannot be ", kind_of(node), "; put it in quotes");
    if (text->find('\0') != std::string::npos) refuse(node, "env.", name, " cannot hold a NUL");
    if (!settings_.worker_variables.emplace(name, *text).second) {
      refuse(node, "env.", name, " is set twice; keep one of the two");
    }
  }

  fs::path file_;
  Environment set_by_launcher_ = write_worker_env({}, {});
  Settings settings_;
};

Settings without_defaults(const Settings& written) {
  Settings settings;
  settings.worker_variables = written.worker_variables;
  for (const SettingSpec& spec : settings_table()) {
    const std::string text = written.text(spec.key);
    const auto origin = written.origin(spec.key);
    if (origin && text != spec.default_value) settings.set(spec.key, text, *origin);
  }
  return settings;
}

}  // namespace

Settings read_config_file(const fs::path& file) { return ConfigReader(file).read(); }

Settings load_settings(const std::optional<fs::path>& config_flag, const Environment& environment) {
  if (config_flag && config_flag->empty()) throw UsageError("--config needs the name of a file");
  refuse_misspelt_variables(environment);
  const auto file = config_flag ? config_flag : find_config_file(environment);
  Settings settings = file ? without_defaults(read_config_file(*file)) : Settings{};
  settings.set_from_variables(environment, "PET_");
  settings.set_from_variables(environment, "XLAUNCH_");
  return settings;
}

}  // namespace xlaunch
