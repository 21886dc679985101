#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

#include "lib/base/environment.h"

// Finding the file to execute, as a shell does.
namespace xlaunch {

class ProgramError : public std::runtime_error {
 public:
  /// `error_number` is what the system said about executing `name`.
  ProgramError(const std::string& name, int error_number);

  /// 127 for a program that is not there, 126 for one that cannot be executed.
  [[nodiscard]] int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

int exit_code_of(const std::exception& error);

/// A name with no slash is looked for on PATH. Throws ProgramError.
std::string find_executable(const std::string& name, const Environment& environment);

/// Throws ProgramError when the script is missing.
void require_script(const std::string& path);

/// This program's own file.
std::filesystem::path own_executable();

/// From PWD, symbolic links unresolved, as they may point elsewhere on each node.
std::filesystem::path working_folder();

/// PYTHON_EXEC as in torchrun, else python3, else python.
std::string python_interpreter(const Environment& environment);

}  // namespace xlaunch
