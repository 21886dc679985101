// `spawner N COMMAND...` starts N ranks of itself, each of which then becomes the command.
#include <unistd.h>
#include <xlaunch/spawn.h>

#include <string>

int main(int /*argc*/, char** argv) {
  xlaunch::spawn(std::stoi(argv[1]));
  return execvp(argv[2], &argv[2]);
}
