#include "apps/launch/supervise/worker_output.h"

#include <sys/ioctl.h>

#include "apps/launch/supervise/pseudo_terminal.h"
#include "apps/launch/supervise/report.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kReadBytes = std::size_t{64} << 10U;
constexpr std::size_t kLargestPipe = std::size_t{1} << 20U;
constexpr std::size_t kTailBytes = 8192;

/// A pipe where the system has no pseudo-terminal to give.
Pipe make_terminal() {
  auto terminal = open_pseudo_terminal();
  return terminal ? Pipe{std::move(terminal->ours), std::move(terminal->theirs)} : make_pipe();
}

}  // namespace

WorkerOutput::WorkerOutput(int stream, const Route& route,
                           const std::optional<std::filesystem::path>& folder, Console& console)
    : stream_(stream),
      prefix_bytes_(route.prefix.size()),
      console_(console),
      channel_(route.is_shown && isatty(stream) != 0 ? make_terminal() : make_pipe()) {
  checked(fcntl(channel_.read_end.get(), F_SETFL, O_NONBLOCK), "cannot set up a worker's output");
  copy_window_size();
  if (route.is_logged && folder) {
    log_path_ = *folder / (stream == STDOUT_FILENO ? "stdout.log" : "stderr.log");
    const int file = open(log_path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0) {
      const std::string why = error_text(errno);
      throw UsageError(
          concat("cannot write ", log_path_, " (", why, "); choose another --log-dir"));
    }
    log_ = FileDescriptor(file);
  }
  if (route.is_shown) shown_ = console.open_stream(stream, route.prefix);
}

WorkerOutput::~WorkerOutput() {
  drain();
  close();
}

void WorkerOutput::prepare(Poller& poller) const {
  if (channel_.read_end.is_open() && !is_backpressured()) poller.watch(channel_.read_end.get());
}

bool WorkerOutput::is_backpressured() const { return shown_ && console_.is_full(stream_); }

void WorkerOutput::advance(const Poller& poller) {
  if (poller.is_ready(channel_.read_end.get())) read_some();
}

void WorkerOutput::drain() {
  std::size_t total = 0;
  while (const std::size_t size = read_some()) {
    total += size;
    if (total > kLargestPipe) return;
  }
}

void WorkerOutput::copy_window_size() const {
  winsize size{};
  if (ioctl(stream_, TIOCGWINSZ, &size) != 0) return;
  // With the prefix, a bar as wide as the window would wrap, and scroll each time it is drawn.
  if (size.ws_col > prefix_bytes_) size.ws_col -= prefix_bytes_;
  ioctl(channel_.read_end.get(), TIOCSWINSZ, &size);
}

std::vector<std::string> WorkerOutput::last_lines(std::size_t count) const {
  return last_lines_of(tail_, count);
}

std::size_t WorkerOutput::read_some() {
  if (!channel_.read_end.is_open()) return 0;
  std::array<char, kReadBytes> buffer;
  const ssize_t size = read(channel_.read_end.get(), buffer.data(), buffer.size());
  if (size <= 0) {
    if (size == 0 || (errno != EAGAIN && errno != EINTR)) close();  // a terminal ends with EIO
    return 0;
  }
  const std::string_view bytes(buffer.data(), static_cast<std::size_t>(size));
  if (shown_) shown_->feed(filter_ ? filter_(bytes) : bytes);
  log(bytes);
  tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), kTailBytes));
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
  return bytes.size();
}

void WorkerOutput::log(std::string_view bytes) {
  if (!log_.is_open()) return;
  if (const int error = write_all(log_.get(), bytes); error != 0) {
    console_.say(concat("cannot write ", log_path_, " (", error_text(error),
                        "); the job goes on without that log."));
    log_.close();
  }
}

void WorkerOutput::close() {
  channel_.read_end.close();
  if (shown_ && filter_) shown_->feed(filter_(""));
  if (shown_) shown_->close();
  shown_.reset();
}

}  // namespace xlaunch
