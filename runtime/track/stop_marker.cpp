#include "runtime/track/stop_marker.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <forward_list>

namespace xlaunch::detail {
namespace {

struct StopMarker {
  std::string file;
  pid_t pid = getpid();
};

std::atomic<const StopMarker*> stop_marker = nullptr;

void mark_and_die(int signal) {
  // A later handler of the program's may call the one that it replaced, and expect to go on.
  struct sigaction present{};
  if (sigaction(signal, nullptr, &present) != 0 || present.sa_handler != mark_and_die) return;
  if (const StopMarker* marker = stop_marker; marker->pid == getpid())
    close(open(marker->file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE));
  (void)std::signal(signal, SIG_DFL);
  (void)std::raise(signal);
}

}  // namespace

void mark_stop_signals(const std::filesystem::path& file) {
  // None is freed, as a handler may be reading it.
  static auto* const markers = new std::forward_list<StopMarker>;
  stop_marker = &markers->emplace_front(StopMarker{file});
  if (getpid() == 1) return;  // the kernel would not let those signals kill it
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    struct sigaction present{};
    if (sigaction(signal, nullptr, &present) == 0 && present.sa_handler == SIG_DFL)
      (void)std::signal(signal, mark_and_die);
  }
}

}  // namespace xlaunch::detail
