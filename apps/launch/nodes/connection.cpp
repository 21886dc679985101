#include "apps/launch/nodes/connection.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLargestUntrusted = std::size_t{16} << 10U;
// The failure reports of 1024 ranks fit.
constexpr std::size_t kLargestMessage = std::size_t{32} << 20U;
constexpr std::size_t kReadBytes = std::size_t{64} << 10U;
constexpr std::size_t kClockSamples = 8;
constexpr Seconds kHandshakeTimeout{10};
constexpr int kHeartbeatsPerTimeout = 6;

}  // namespace

Connection::Connection(FileDescriptor socket)
    : socket_(std::move(socket)), timeouts_{.idle_timeout = kHandshakeTimeout} {
  checked(fcntl(socket_.get(), F_SETFL, O_NONBLOCK), "cannot set up a connection");
}

void Connection::trust(const Timeouts& timeouts) {
  timeouts_ = timeouts;
  is_trusted_ = true;
  idle_time_ = Seconds(0);
  if (timeouts.peer_timeout) next_heartbeat_ = Clock::process_time();
}

void Connection::send(Message message) {
  const std::string body = message.set("clock", unix_time_ns()).encode();
  const std::uint32_t size = htonl(static_cast<std::uint32_t>(body.size()));
  outgoing_.append(reinterpret_cast<const char*>(&size), sizeof size).append(body);
  flush();
}

// A write error is left for the next read to find, as the peer's last message may be unread.
void Connection::flush() {
  if (outgoing_.empty()) return;
  const ssize_t sent = ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    outgoing_.erase(0, static_cast<std::size_t>(sent));
  } else if (errno != EAGAIN && errno != EINTR) {
    outgoing_.clear();
  }
}

void Connection::prepare(Poller& poller) const {
  if (close_reason_) return;
  poller.watch(socket_.get());
  if (!outgoing_.empty()) poller.watch_writable(socket_.get());
  if (next_heartbeat_ != kNever) poller.wake_after(next_heartbeat_ - Clock::process_time());
  if (timeouts_.idle_timeout) poller.wake_after(*timeouts_.idle_timeout / kHeartbeatsPerTimeout);
}

void Connection::advance(const Poller& poller) {
  if (close_reason_) return;
  const Instant now = Clock::process_time();
  const Seconds elapsed = now - std::exchange(last_advance_, now);
  // Capped: a long gap means that we were busy, not that the peer was silent.
  if (timeouts_.idle_timeout) idle_time_ += std::min(elapsed, *timeouts_.idle_timeout / 3);
  if (poller.is_ready(socket_.get())) {
    read_some();
    flush();
  }
  if (timeouts_.peer_timeout && now >= next_heartbeat_) {
    next_heartbeat_ = after(now, *timeouts_.peer_timeout / kHeartbeatsPerTimeout);
    if (outgoing_.empty()) send(Message("beat"));
  }
  if (!close_reason_ && timeouts_.idle_timeout && idle_time_ >= *timeouts_.idle_timeout) {
    close_reason_ = concat("nothing was heard from it for ", timeouts_.idle_timeout->count(), " s",
                           is_trusted_ ? concat(" (", timeouts_.idle_setting, ')') : "");
  }
}

void Connection::read_some() {
  std::array<char, kReadBytes> buffer;
  const ssize_t size = read(socket_.get(), buffer.data(), buffer.size());
  if (size > 0) {
    incoming_.append(buffer.data(), static_cast<std::size_t>(size));
    if (is_trusted_) idle_time_ = Seconds(0);
  } else if (size == 0 || errno == ECONNRESET) {
    close_reason_ = "its connection closed";
  } else if (errno != EAGAIN && errno != EINTR) {
    close_reason_ = error_text(errno);
  }
}

std::optional<Message> Connection::take_frame() {
  std::uint32_t size = 0;
  if (incoming_.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, incoming_.data(), sizeof size);
  size = ntohl(size);
  if (size > (is_trusted_ ? kLargestMessage : kLargestUntrusted)) {
    throw ProtocolError("a message is too large");
  }
  if (incoming_.size() < sizeof size + size) return std::nullopt;
  Message message = Message::decode(std::string_view(incoming_).substr(sizeof size, size));
  incoming_.erase(0, sizeof size + size);
  return message;
}

std::optional<Message> Connection::receive() {
  try {
    while (auto message = take_frame()) {
      clock_offsets_.push_back(unix_time_ns() - message->wide_number("clock"));
      if (clock_offsets_.size() > kClockSamples) clock_offsets_.pop_front();
      if (!is_trusted_ || !message->is("beat")) return message;
    }
  } catch (const ProtocolError& error) {
    reject(error);
  }
  return std::nullopt;
}

void Connection::reject(const ProtocolError& error) {
  incoming_.clear();
  close_reason_ = concat("it does not speak as a launcher does: ", error.what());
}

// The least delayed message gives the best estimate.
std::int64_t Connection::clock_offset_ns() const {
  return clock_offsets_.empty() ? 0 : std::ranges::min(clock_offsets_);
}

std::pair<FileDescriptor, FileDescriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "cannot make a socket");
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

}  // namespace xlaunch
