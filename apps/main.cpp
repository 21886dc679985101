#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>

#include "apps/common/commands/commands.h"
#include "apps/common/process/program.h"
#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

struct Command {
  std::string_view name;
  std::string_view help;
  int (*run)(const std::vector<std::string>&);
};

constexpr std::array<Command, 9> kCommands = {{
    {"config", "Detect the hardware and write a config file", config_command},
    {"run", "Start one process for each device, and watch over them", run_command},
    {"slurm", "Submit a job to SLURM, which saves and requeues itself", slurm_command},
    {"ray", "Run a job on a Ray cluster", ray_command},
    {"doctor", "Check this machine and the settings, with a real all-reduce",
     [](const auto& words) { return doctor_command(words, run_command); }},
    {"status", "Show how a run or a sweep is doing, and plot its metrics", status_command},
    {"checkpoint", "Describe, check or export checkpoints", checkpoint_command},
    {"sweep", "Run a grid of arguments and settings, and compare the results", sweep_command},
    {"track", "Send a run or a sweep to MLflow, while it goes on or afterwards", track_command},
}};

void print_usage(std::ostream& out) {
  out << "Launches distributed libtorch and PyTorch programs.\n\n"
         "Usage: xlaunch COMMAND [OPTIONS]\n\n"
         "Commands:\n";
  for (const Command& command : kCommands) {
    out << "  " << std::left << std::setw(12) << command.name << command.help << '\n';
  }
  out << "\nOptions:\n"
         "  -h, --help  Print this text\n"
         "  --version   Print the version\n"
         "\nExample: xlaunch run -n 2 ./train --epochs 3\n"
         "`xlaunch COMMAND --help` lists a command's options.\n";
}

int dispatch(const std::vector<std::string>& words) {
  if (words.empty()) {
    print_usage(std::cerr);
    return kExitUsage;
  }
  const std::string& name = words.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(std::cout);
    return 0;
  }
  if (name == "--version") {
    std::cout << "xlaunch " XLAUNCH_VERSION "\n";
    return 0;
  }
  if (name == "--complete") return complete_command({words.begin() + 1, words.end()}, dispatch);
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == name) return command.run({words.begin() + 1, words.end()});
    names.emplace_back(command.name);
  }
  const std::string guess = did_you_mean(name, names);
  throw UsageError(concat("unknown command ", quote(name), "; the commands are ", join(names, ", "),
                          guess.empty() ? ". To launch: xlaunch run [OPTIONS] PROGRAM" : guess));
}

// Otherwise the next file that we open would be taken for the closed stream.
void fill_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) checked(open("/dev/null", O_RDWR), "cannot open /dev/null");
  }
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  using namespace xlaunch;
  try {
    fill_closed_standard_streams();
    const int exit_code = dispatch({argv + std::min(argc, 1), argv + argc});
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return exit_code;
  } catch (const std::exception& error) {
    std::cerr << "xlaunch: " << error.what() << '\n';
    return exit_code_of(error);
  }
}
