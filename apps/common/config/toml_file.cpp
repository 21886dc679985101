#include "apps/common/config/toml_file.h"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>

#include "apps/common/config/config_names.h"
#include "apps/common/config/config_text.h"

namespace xlaunch {
namespace {

constexpr std::ptrdiff_t kMostDotsInLine = 1000;

/// The likely fix for a line that is not TOML.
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

toml::table parse_toml(const std::string& text, const std::string& file) {
  const std::vector<std::string> lines = split(text, '\n');
  // The parser recurses once for each part of a dotted key, and sets no limit of its own.
  for (std::size_t index = 0; index < lines.size(); ++index) {
    if (std::ranges::count(lines[index], '.') > kMostDotsInLine) {
      throw UsageError(concat(file, ':', index + 1, ": nested too deeply (a line may hold ",
                              kMostDotsInLine, " dots); a key is written table.name at most"));
    }
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const std::size_t number = error.source().begin.line;
    const std::string line = number >= 1 && number <= lines.size() ? lines[number - 1] : "";
    throw UsageError(concat(file, ':', number, ": cannot read ", quote(line), "; ",
                            syntax_advice(line, error.description()), " (", error.description(),
                            ')'));
  }
}

}  // namespace

TomlFile::TomlFile(const std::filesystem::path& file, std::string_view kind)
    : name_(file), text_(read_config_text(file, kind)), document_(parse_toml(text_, name_)) {}

std::vector<TomlEntry> TomlFile::entries(int version, std::string_view if_newer) const {
  std::vector<TomlEntry> others;
  for (const TomlEntry& entry : in_file_order(document_)) {
    if (canonical_key(entry.name) != "version") {
      others.push_back(entry);
      continue;
    }
    const std::string text = scalar_text(*entry.node).value_or("");
    const double written = parse_number(trim(text)).value_or(0);
    if (written > version) {
      refuse(*entry.node, "this file is of version ", trim(text),
             ", but this xlaunch reads version ", version, "; ", if_newer);
    }
    if (written != version) refuse(*entry.node, "version must be ", version);
  }
  return others;
}

std::optional<std::string> TomlFile::written_text(const toml::node& node) const {
  if (!node.is_floating_point()) return scalar_text(node);
  const toml::source_position start = node.source().begin;
  std::string_view rest = text_;
  for (std::size_t line = 1; line < start.line; ++line) rest.remove_prefix(rest.find('\n') + 1);
  // The parser counts characters, not bytes.
  const auto* at = rest.begin();
  for (std::size_t column = 1; column < start.column; ++column) {
    boost::nowide::utf::utf_traits<char>::decode(at, rest.end());
  }
  rest = {at, rest.end()};
  std::string number(rest.substr(0, rest.find_first_not_of("0123456789+-._eEinfa")));
  std::erase(number, '_');
  return number;
}

std::string TomlFile::location_of(const toml::node& node) const {
  return concat(name_, ':', node.source().begin.line);
}

std::vector<TomlEntry> in_file_order(const toml::table& table) {
  std::vector<TomlEntry> entries;
  for (const auto& [key, node] : table) entries.push_back({std::string(key.str()), &node});
  std::ranges::sort(entries, std::less{},
                    [](const TomlEntry& entry) { return entry.node->source().begin; });
  return entries;
}

std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
  if (const auto* number = node.as_floating_point()) return in_full(number->get());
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

}  // namespace xlaunch
