#include "apps/launch/console.h"

#include <sys/eventfd.h>
#include <sys/stat.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "lib/file_descriptor.h"
#include "lib/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kMostQueuedBytes = std::size_t{256} << 10U;

bool output_and_errors_are_one_file() {
  struct stat output{};
  struct stat errors{};
  return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
         output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

}  // namespace

class Console::Writer {
 public:
  void push(int descriptor, std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    if (queue_.empty() || queue_.back().first != descriptor) queue_.emplace_back(descriptor, "");
    queue_.back().second += bytes;
    queued_bytes += bytes.size();
    changed_.notify_one();
  }

  void stop() {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
    changed_.notify_one();
  }

  void run() {
    for (Queue batch = take(); !batch.empty(); batch = take()) {
      for (const auto& [descriptor, bytes] : batch) {
        write(descriptor, bytes);
        queued_bytes -= bytes.size();
      }
      eventfd_write(progress.get(), 1);
    }
  }

  std::atomic<std::size_t> queued_bytes = 0;
  std::atomic<bool> has_lost_reader = false;
  FileDescriptor progress{
      checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd")};

 private:
  using Queue = std::vector<std::pair<int, std::string>>;

  Queue take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_stopped_ || !queue_.empty(); });
    return std::exchange(queue_, {});
  }

  // A full disk under the log is no reason to end days of training.
  void write(int descriptor, std::string_view bytes) {
    const int error = write_all(descriptor, bytes);
    if (error == EPIPE) {
      has_lost_reader = true;
    } else if (error != 0 && reported_.insert(descriptor).second) {
      write_all(STDERR_FILENO, concat("xlaunch: output is being lost: ", error_text(error), '\n'));
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Queue queue_;
  bool is_stopped_ = false;
  std::set<int> reported_;
};

Console::Console()
    : writer_(std::make_shared<Writer>()),
      is_one_file_(output_and_errors_are_one_file()),
      own_(open_stream(STDERR_FILENO, "")) {
  // Never joined: it may be blocked in a write for ever.
  std::thread([writer = writer_] { writer->run(); }).detach();
}

Console::~Console() { writer_->stop(); }

Console::Stream Console::open_stream(int descriptor, std::string prefix) {
  LineMerger& merger = mergers_.at(is_one_file_ || descriptor == STDOUT_FILENO ? 0 : 1);
  auto write = [this, descriptor](std::string_view bytes) { writer_->push(descriptor, bytes); };
  return {&merger, merger.add_stream(std::move(prefix), write)};
}

void Console::say(std::string_view message) {
  std::string text = "xlaunch: ";
  for (const char c : message) {
    text += c;
    if (c == '\n') text += "         ";
  }
  own_.feed(text + '\n');
}

void Console::prepare(Poller& poller) const {
  poller.watch(writer_->progress.get());
  if (is_full()) return;
  for (const LineMerger& merger : mergers_) poller.wake_at(merger.next_deadline());
}

void Console::advance(const Poller& poller) {
  if (eventfd_t count = 0; poller.is_ready(writer_->progress.get())) {
    eventfd_read(writer_->progress.get(), &count);
  }
  // While the workers are not being read, an unfinished line is our doing and not a prompt.
  if (is_full()) return;
  for (LineMerger& merger : mergers_) merger.advance(Clock::now());
}

bool Console::is_full() const { return writer_->queued_bytes >= kMostQueuedBytes; }

bool Console::has_written_everything() const {
  return writer_->queued_bytes == 0 && mergers_[0].next_deadline() == kNever &&
         mergers_[1].next_deadline() == kNever;
}

bool Console::has_lost_reader() const { return writer_->has_lost_reader; }

int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{descriptor, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace xlaunch
