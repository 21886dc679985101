#include "lib/contract/config_path.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

// A broken link counts, so that it is reported and not passed over.
bool is_present(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

std::optional<fs::path> user_config_path(const Environment& environment) {
  if (const auto folder = lookup(environment, "XDG_CONFIG_HOME")) {
    return fs::path(*folder) / "xlaunch/config.toml";
  }
  if (const auto home = lookup(environment, "HOME")) {
    return fs::path(*home) / ".config/xlaunch/config.toml";
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_config_file(const Environment& environment) {
  if (const auto named = lookup(environment, "XLAUNCH_CONFIG")) return *named;
  if (is_present("xlaunch.toml")) return "xlaunch.toml";
  auto own = user_config_path(environment);
  return own && is_present(*own) ? own : std::nullopt;
}

}  // namespace xlaunch
