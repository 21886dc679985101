// A rank for gdb to run. Its first argument is what rank 1 does, and the second what the others do.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace {

void wait_for_go() {
  while (access("go", F_OK) != 0) usleep(10000);
}

int act(const std::string& action) {
  volatile int* volatile nowhere = nullptr;
  if (action == "crash") *nowhere = 1;
  if (action == "abort") std::abort();
  if (action.starts_with("wait")) wait_for_go();
  return action.ends_with("fail") ? 3 : 0;
}

}  // namespace

int main(int count, char** words, char** variables) {
  const std::string rank = secure_getenv("RANK");
  std::ofstream given("given" + rank);
  for (int index = 1; index < count; ++index) given << words[index] << '\0';
  given.close();
  std::ofstream environment("environment" + rank);
  for (char** entry = variables; *entry != nullptr; ++entry) environment << *entry << '\0';
  environment.close();
  std::ofstream("ready" + rank).close();
  return act(words[rank == "1" ? 1 : 2]);
}
