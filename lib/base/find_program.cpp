#include "lib/base/find_program.h"

#include <unistd.h>

#include "lib/base/environment.h"
#include "lib/base/text.h"

namespace xlaunch {

std::optional<std::filesystem::path> find_program(std::string_view name) {
  std::vector<std::string> folders = split(lookup(current_environment(), "PATH").value_or(""), ':');
  folders.insert(folders.begin(), std::filesystem::read_symlink("/proc/self/exe").parent_path());
  for (const std::filesystem::path folder : folders) {
    std::filesystem::path path = folder / name;
    // A relative entry would let a file in the working folder pass for the program.
    if (path.is_absolute() && access(path.c_str(), X_OK) == 0 && is_regular_file(path)) return path;
  }
  return std::nullopt;
}

}  // namespace xlaunch
