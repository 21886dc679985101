// Prints the hosts of each argument on a line, to be compared with `scontrol show hostnames`.
#include <iostream>

#include "lib/base/text.h"
#include "lib/contract/hostlist.h"

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) {
    std::cout << xlaunch::join(xlaunch::expand_hostlist(argv[index], "the argument"), " ") << '\n';
  }
}
