#include "apps/common/console/console_writer.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <thread>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{64} << 10U;

/// Small, to show a slow reader's progress, and of whole lines, as others may share the file.
std::string_view first_piece(std::string_view bytes) {
  if (bytes.size() <= kPieceBytes) return bytes;
  const std::size_t newline = bytes.rfind('\n', kPieceBytes);
  return bytes.substr(0, newline == std::string_view::npos ? kPieceBytes : newline + 1);
}

}  // namespace

ConsoleWriter::ConsoleWriter()
    : progress_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot make an eventfd")) {}

std::shared_ptr<ConsoleWriter> ConsoleWriter::start() {
  const std::shared_ptr<ConsoleWriter> writer(new ConsoleWriter);
  std::thread([writer] { writer->run(); }).detach();
  return writer;
}

void ConsoleWriter::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  changed_.notify_one();
}

void ConsoleWriter::push(int descriptor, std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  if (queue_.empty() || queue_.back().first != descriptor) queue_.emplace_back(descriptor, "");
  queue_.back().second += bytes;
  queued_bytes_ += bytes.size();
  changed_.notify_one();
}

Seconds ConsoleWriter::time_blocked() const {
  const Instant began = write_began_;
  return began == kNever ? Seconds(0) : Clock::now() - began;
}

void ConsoleWriter::run() {
  for (Queue batch = take(); !batch.empty(); batch = take()) {
    for (const auto& [descriptor, bytes] : batch) {
      for (std::string_view rest = bytes; !rest.empty();) {
        const std::string_view piece = first_piece(rest);
        rest.remove_prefix(piece.size());
        write(descriptor, piece);
        queued_bytes_ -= piece.size();
        eventfd_write(progress_.get(), 1);
      }
    }
  }
}

ConsoleWriter::Queue ConsoleWriter::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_stopped_ || !queue_.empty(); });
  return std::exchange(queue_, {});
}

// A write error, such as a full disk, must not end days of training.
void ConsoleWriter::write(int descriptor, std::string_view bytes) {
  write_began_ = Clock::now();
  const int error = write_all(descriptor, bytes);
  if (error == EPIPE) {
    has_lost_reader_ = true;
  } else if (error != 0 && reported_.insert(descriptor).second) {
    write_all(STDERR_FILENO, concat("xlaunch: output is being lost: ", error_text(error), '\n'));
  }
  write_began_ = kNever;
}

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
