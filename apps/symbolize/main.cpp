// xlaunch-symbolize [HEADING]: reads the raw stacks of ranks, with a NUL after each rank's, and
// writes the lines for each in the same way. With a heading, it prints one rank's for the user.
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "apps/symbolize/describe.h"
#include "lib/base/error.h"

int main(int argc, char** argv) {
  if (isatty(STDIN_FILENO) != 0) {
    std::cerr << "xlaunch runs this program itself, to give names to the frames of a stack\n";
    return xlaunch::kExitUsage;
  }
  // Whoever waits for us may be a signal handler, which has no clock.
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  (void)std::signal(SIGALRM, SIG_DFL);
  alarm(xlaunch::kLongestSymbolizingSeconds);

  std::string output = argc > 1 ? std::string(argv[1]) + '\n' : "";
  for (std::string raw; std::getline(std::cin, raw, '\0');)
    output.append(xlaunch::describe_stacks(xlaunch::parse_stacks(raw))) += argc > 1 ? '\n' : '\0';
  std::cout << output << std::flush;             // at once, as several ranks may share the file
  _exit(std::cout ? 0 : xlaunch::kExitFailure);  // freeing the symbols would take long
}
