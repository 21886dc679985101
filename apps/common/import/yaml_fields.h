#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace xlaunch {

/// One value of a YAML or JSON file, untyped: only its key can say whether `no` is a word.
struct Field {
  std::string key;       // with the keys above it: "fsdp_config.fsdp_version"
  std::string text;      // a list's items joined by commas; empty for null, [] and {}
  std::string location;  // "file:line", or the flag that stands for the key

  [[nodiscard]] bool is_flag() const { return location.starts_with("--"); }
};

/// The values of a file that holds one mapping, in their order, with aliases and merge keys
/// expanded. Throws UsageError for bad syntax, a key with two values, or a file past the limits.
std::vector<Field> read_yaml_fields(const std::filesystem::path& file);

}  // namespace xlaunch
