#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// The parser recurses on nested values, and no setting needs more than three levels.
#define TOML_MAX_NESTED_VALUES 8
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

struct TomlEntry {
  std::string name;  // as it was written
  const toml::node* node;
};

/// A TOML file that a user wrote. Every UsageError names the file and the line.
class TomlFile {
 public:
  /// `kind` is what messages call it.
  TomlFile(const std::filesystem::path& file, std::string_view kind);

  /// The top-level entries but `version`. That is checked first, as it explains any unknown key.
  [[nodiscard]] std::vector<TomlEntry> entries(int version, std::string_view if_newer) const;
  /// As scalar_text, but a fraction keeps its spelling: 1.10 and 1e-4 stay so.
  [[nodiscard]] std::optional<std::string> written_text(const toml::node& node) const;
  /// "FILE:LINE"
  [[nodiscard]] std::string location_of(const toml::node& node) const;

  template <typename... Parts>
  [[noreturn]] void refuse(const toml::node& node, const Parts&... why) const {
    throw UsageError(concat(location_of(node), ": ", why...));
  }

 private:
  std::string name_;
  std::string text_;
  toml::table document_;
};

/// toml++ sorts keys by name, but a user expects to hear of the first mistake first.
std::vector<TomlEntry> in_file_order(const toml::table& table);

/// Nothing for a table, an array or a date.
std::optional<std::string> scalar_text(const toml::node& node);
/// Nothing unless every item is a scalar.
std::optional<std::string> list_text(const toml::array& array, std::string_view separator);
/// "a table", for a message.
std::string_view kind_of(const toml::node& node);

}  // namespace xlaunch
