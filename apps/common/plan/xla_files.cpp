#include "apps/common/plan/xla_files.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "lib/base/text.h"

namespace xlaunch {

void resolve_xla_paths(Settings& settings) {
  const auto replace = [&](std::string_view key, const std::string& text) {
    if (const auto origin = settings.origin(key)) settings.set(key, text, *origin);
  };
  const std::string plugin = settings.text("xla.pjrt_plugin");
  const bool is_used = settings.text("hardware.device") == "xla";
  replace("xla.pjrt_plugin", is_used ? std::filesystem::absolute(plugin).string() : "");
  const std::string cache = settings.text("xla.cache");
  if (!cache.empty() && cache != "auto" && cache != "none") {
    replace("xla.cache", std::filesystem::absolute(cache).string());
  }
}

std::optional<std::string> check_pjrt_plugin(const Settings& settings) {
  const std::string plugin = settings.text("xla.pjrt_plugin");
  if (plugin.empty()) return std::nullopt;
  int error = access(plugin.c_str(), R_OK) == 0 ? 0 : errno;
  if (error == 0 && std::filesystem::is_directory(plugin)) error = EISDIR;
  if (error == 0) return std::nullopt;
  return concat(settings.origin("xla.pjrt_plugin").value_or(""), ": cannot read the PJRT plugin ",
                plugin, " (", error_text(error), "); name its .so file");
}

}  // namespace xlaunch
