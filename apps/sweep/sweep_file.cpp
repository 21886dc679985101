#include "apps/sweep/sweep_file.h"

#include <algorithm>
#include <array>

#include "apps/common/config/config_names.h"
#include "apps/common/config/toml_file.h"

namespace xlaunch::sweep {
namespace {

constexpr int kSweepFileVersion = 1;
constexpr std::array kOptions = {"program", "out", "metric", "take", "columns", "parallel"};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : file_(path, "sweep file") {}

  SweepFile read() && {
    std::map<std::string, std::string> locations;
    for (const TomlEntry& entry : file_.entries(kSweepFileVersion, "upgrade xlaunch")) {
      const auto [first, is_new] =
          locations.emplace(canonical_key(entry.name), file_.location_of(*entry.node));
      if (!is_new) {
        file_.refuse(*entry.node, entry.name, " is already given at ", first->second,
                     "; keep one of the two");
      }
      read_top_level(entry);
    }
    return std::move(sweep_);
  }

 private:
  void read_top_level(const TomlEntry& entry) {
    const std::string key = canonical_key(entry.name);
    std::vector<std::string> keys(kOptions.begin(), kOptions.end());
    keys.insert(keys.end(), {"arguments", "settings", "version"});
    if (std::ranges::count(keys, key) == 0) {
      const std::string guess = did_you_mean(key, keys);
      file_.refuse(*entry.node, "unknown key ", quote(entry.name),
                   guess.empty() ? "; a sweep file takes " + join(keys, ", ") : guess);
    }
    if (key == "program") {
      read_program(*entry.node);
    } else if (key == "arguments" || key == "settings") {
      const toml::table* table = entry.node->as_table();
      if (table == nullptr) {
        file_.refuse(*entry.node, key, " is a table; write [", key, "] on a line above its keys");
      }
      read_axes(*table, "", key == "settings");
    } else {
      sweep_.options[key] = {word(*entry.node, key), file_.location_of(*entry.node)};
    }
  }

  std::string word(const toml::node& node, std::string_view name) const {
    const auto text = file_.written_text(node);
    if (!text) file_.refuse(node, name, " cannot hold ", kind_of(node), "; write text or a number");
    if (text->find('\0') != std::string::npos) file_.refuse(node, name, " cannot hold a NUL");
    return *text;
  }

  std::vector<std::string> words(const toml::node& node, std::string_view name) const {
    if (!node.is_array()) return {word(node, name)};
    std::vector<std::string> items;
    for (const toml::node& item : *node.as_array()) items.push_back(word(item, name));
    return items;
  }

  void read_program(const toml::node& node) {
    sweep_.program = words(node, "program");
    if (!node.is_array() && sweep_.program.front().find(' ') != std::string::npos) {
      file_.refuse(node, R"(write the program as a list of words: ["./train", "--epochs", "3"])");
    }
  }

  void read_axes(const toml::table& table, const std::string& prefix, bool are_settings) {
    for (const TomlEntry& entry : in_file_order(table)) {
      const toml::node& node = *entry.node;
      const std::string name = prefix + entry.name;
      if (node.is_table()) {  // a name with a dot
        read_axes(*node.as_table(), name + '.', are_settings);
        continue;
      }
      if (!are_settings && std::ranges::count(kOptions, name) > 0) {
        file_.refuse(node, "the sweep's ", name, " belongs above every table",
                     name == "out" ? "" : "; for an argument of the program, write --" + name);
      }
      Axis axis{.name = name, .values = words(node, name), .origin = file_.location_of(node)};
      if (are_settings) {
        axis = setting_axis(name, axis.values, axis.origin);
      } else {
        axis.is_switch = node.is_boolean() || (node.is_array() && node.is_homogeneous<bool>());
      }
      axis.is_fixed = !node.is_array();
      if (are_settings &&
          holds_lines(axis.setting->key)) {  // a list is one value, as in a config file
        axis.values = {join(axis.values, "\n")};
        axis.is_fixed = true;
      }
      sweep_.axes.push_back(std::move(axis));
    }
  }

  TomlFile file_;
  SweepFile sweep_;
};

}  // namespace

SweepFile read_sweep_file(const std::filesystem::path& path) { return Reader(path).read(); }

}  // namespace xlaunch::sweep
