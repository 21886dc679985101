#include "apps/common/process/tool.h"

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "apps/common/process/program.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {
namespace {

std::string contents(const FileDescriptor& file) {
  std::string text;
  std::array<char, 4096> block{};
  while (true) {
    const ssize_t count =
        pread(file.get(), block.data(), block.size(), static_cast<off_t>(text.size()));
    if (count <= 0) return text;
    text.append(block.data(), count);
  }
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

ToolResult run_tool(const std::vector<std::string>& argv, const Environment& environment,
                    std::string_view input) {
  const std::string executable = find_executable(argv.front(), environment);
  std::vector<std::string> words = argv;
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(concat(name, '=', value));
  const std::array streams = {memory_file(input), memory_file(""), memory_file("")};

  std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, the exit code would be thrown away
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    posix_spawn_file_actions_adddup2(&actions, streams[stream].get(), stream);
  }
  pid_t child = 0;
  const int error = posix_spawn(&child, executable.c_str(), &actions, nullptr,
                                c_strings(words).data(), c_strings(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw ProgramError(executable, error);
  int status = 0;
  checked(waitpid(child, &status, 0), "cannot wait for a child");
  return {status == 0, contents(streams[STDOUT_FILENO]), contents(streams[STDERR_FILENO])};
}

}  // namespace xlaunch::slurm
