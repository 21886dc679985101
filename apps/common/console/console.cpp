#include "apps/common/console/console.h"

#include <sys/eventfd.h>
#include <sys/stat.h>

#include <boost/algorithm/string/replace.hpp>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kMostQueuedBytes = std::size_t{256} << 10U;
constexpr std::size_t kMostUrgentBytes = std::size_t{8} << 20U;
constexpr Seconds kLongestUrgentWrite{0.5};
constexpr std::array kStreams = {STDOUT_FILENO, STDERR_FILENO};

bool output_and_errors_are_one_file() {
  struct stat output{};
  struct stat errors{};
  return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
         output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

}  // namespace

Console::Console() : files_(output_and_errors_are_one_file() ? 1 : 2) {
  File& errors = files_.back();
  const auto write = [&errors](std::string_view bytes) {
    errors.writer->push(STDERR_FILENO, bytes);
  };
  own_ = {&errors.merger, errors.merger.add_stream("", write)};
}

Console::~Console() {
  for (const File& file : files_) file.writer->stop();
}

Console::Stream Console::open_stream(int descriptor, std::string prefix) {
  File& file = files_[index_of(descriptor)];
  const auto write = [this, &file, descriptor](std::string_view bytes) {
    if (is_dropping(file)) {
      file.has_dropped = true;
    } else {
      file.writer->push(descriptor, bytes);
    }
  };
  return {&file.merger, file.merger.add_stream(std::move(prefix), write)};
}

void Console::say(std::string_view message) {
  const std::string indented = boost::replace_all_copy(std::string(message), "\n", "\n         ");
  own_.feed(concat("xlaunch: ", indented, '\n'));
}

void Console::prepare(Poller& poller) const {
  for (const File& file : files_) {
    poller.watch(file.writer->progress());
    if (!is_full(file)) {
      poller.wake_at(file.merger.next_deadline());
    } else if (is_urgent()) {
      poller.wake_after(kLongestUrgentWrite / 4);
    }
  }
}

void Console::advance(const Poller& poller) {
  for (File& file : files_) {
    if (eventfd_t count = 0; poller.is_ready(file.writer->progress())) {
      eventfd_read(file.writer->progress(), &count);
    }
    // While workers are backpressured, an unfinished line is caused by that, and is not a prompt.
    if (!is_full(file)) file.merger.advance(Clock::now());
  }
  for (const int descriptor : kStreams) {
    if (files_[index_of(descriptor)].has_dropped) report_loss(descriptor);
  }
}

void Console::report_loss(int descriptor) {
  if (std::exchange(files_[index_of(descriptor)].has_reported_loss, true)) return;
  say(concat("standard ", descriptor == STDOUT_FILENO ? "output" : "error",
             " is not being read, so some of it is dropped; --log-dir would keep it all."));
}

std::size_t Console::index_of(int descriptor) const {
  return descriptor == STDOUT_FILENO ? 0 : files_.size() - 1;
}

bool Console::is_dropping(const File& file) const {
  return file.writer->queued_bytes() >= kMostUrgentBytes && is_urgent() &&
         file.writer->time_blocked() >= kLongestUrgentWrite;
}

bool Console::is_full(const File& file) const {
  const std::size_t queued = file.writer->queued_bytes();
  return queued >= kMostQueuedBytes && (queued >= kMostUrgentBytes || !is_urgent()) &&
         !is_dropping(file);
}

bool Console::is_full(int descriptor) const { return is_full(files_[index_of(descriptor)]); }

std::size_t Console::queued_bytes() const {
  std::size_t bytes = 0;
  for (const File& file : files_) bytes += file.writer->queued_bytes();
  return bytes;
}

bool Console::has_written(int descriptor) const {
  const File& file = files_[index_of(descriptor)];
  return file.writer->queued_bytes() == 0 && file.merger.next_deadline() == kNever;
}

bool Console::has_written_everything() const {
  return has_written(STDOUT_FILENO) && has_written(STDERR_FILENO);
}

bool Console::has_lost_reader() const {
  return std::ranges::any_of(files_,
                             [](const File& file) { return file.writer->has_lost_reader(); });
}

}  // namespace xlaunch
