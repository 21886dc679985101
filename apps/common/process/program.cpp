#include "apps/common/process/program.h"

#include <unistd.h>

#include <cerrno>
#include <memory>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr int kExitCannotExecute = 126;
constexpr int kExitNotFound = 127;

bool has_folder(std::string_view name) { return name.find('/') != std::string_view::npos; }

/// 0 for a file that may be executed.
int exec_error(const std::string& path) {
  if (access(path.c_str(), X_OK) != 0) return errno == ENOTDIR ? ENOENT : errno;
  std::error_code unreadable;
  return fs::is_directory(path, unreadable) ? EISDIR : 0;
}

struct Found {
  std::string path;
  int error_number = 0;
};

Found search(const std::string& name, const Environment& environment) {
  if (has_folder(name)) return {name, exec_error(name)};
  Found nearest{name, ENOENT};
  for (const auto& folder : split(lookup(environment, "PATH").value_or("/usr/bin:/bin"), ':')) {
    const std::string path = concat(folder.empty() ? "." : folder, '/', name);
    const int error_number = exec_error(path);
    if (error_number == 0) return {path, 0};
    if (error_number == EACCES && access(path.c_str(), F_OK) == 0) nearest = {path, EACCES};
  }
  return nearest;
}

std::string explain(const std::string& name, int error_number) {
  const bool exists = access(name.c_str(), F_OK) == 0;
  if (error_number == ENOENT && has_folder(name) && exists) {
    return "its interpreter is missing; check its #! line, and that it has no CRLF line ends";
  }
  if (error_number == ENOENT && exists) return concat("it is not on PATH; write ./", name);
  if (error_number == ENOENT && (has_folder(name) || to_lower(name).ends_with(".py"))) {
    return "there is no such file; check the path";
  }
  if (error_number == ENOENT) return "it is not on PATH; install it, or give its path";
  if (error_number == EACCES) return "it may not be executed; try chmod +x";
  if (error_number == EISDIR) return "it is a folder; name a program";
  if (error_number == ENOEXEC) return "it is no program for this machine; a script needs a #! line";
  return error_text(error_number);
}

}  // namespace

ProgramError::ProgramError(const std::string& name, int error_number)
    : std::runtime_error(concat("cannot run ", quote(name), ": ", explain(name, error_number))),
      exit_code_(error_number == ENOENT ? kExitNotFound : kExitCannotExecute) {}

int exit_code_of(const std::exception& error) {
  if (const auto* program = dynamic_cast<const ProgramError*>(&error)) return program->exit_code();
  return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitFailure;
}

std::string find_executable(const std::string& name, const Environment& environment) {
  const Found found = search(name, environment);
  if (found.error_number != 0) throw ProgramError(found.path, found.error_number);
  return found.path;
}

void require_script(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) throw ProgramError(path, errno);
}

std::filesystem::path own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path working_folder() {
  const std::unique_ptr<char, void (*)(void*)> name(get_current_dir_name(), std::free);
  return name ? std::filesystem::path(name.get()) : std::filesystem::current_path();
}

std::string python_interpreter(const Environment& environment) {
  if (const auto chosen = lookup(environment, "PYTHON_EXEC")) return *chosen;
  const auto is_installed = [&](const char* name) {
    return search(name, environment).error_number == 0;
  };
  return !is_installed("python3") && is_installed("python") ? "python" : "python3";
}

}  // namespace xlaunch
