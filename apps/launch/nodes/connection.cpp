#include "apps/launch/nodes/connection.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLargestFromStranger = std::size_t{16} << 10U;
// The failure reports of 1024 ranks fit.
constexpr std::size_t kLargestMessage = std::size_t{32} << 20U;
constexpr std::size_t kReadBytes = std::size_t{64} << 10U;
constexpr std::size_t kClockSamples = 8;
constexpr Seconds kTimeToIntroduce{10};
constexpr int kBeatsPerTimeout = 6;

}  // namespace

Link::Link(FileDescriptor socket)
    : socket_(std::move(socket)), terms_{.longest_silence = kTimeToIntroduce} {
  checked(fcntl(socket_.get(), F_SETFL, O_NONBLOCK), "cannot set up a connection");
}

void Link::trust(const Terms& terms) {
  terms_ = terms;
  is_trusted_ = true;
  silence_ = Seconds(0);
  if (terms.peer_patience) next_beat_ = Clock::process_time();
}

void Link::send(Message message) {
  const std::string body = message.set("clock", unix_time_ns()).encode();
  const std::uint32_t size = htonl(static_cast<std::uint32_t>(body.size()));
  outgoing_.append(reinterpret_cast<const char*>(&size), sizeof size).append(body);
  flush();
}

// A failure to write is left for reading to find, as the peer's last words may still be unread.
void Link::flush() {
  if (outgoing_.empty()) return;
  const ssize_t sent = ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    outgoing_.erase(0, static_cast<std::size_t>(sent));
  } else if (errno != EAGAIN && errno != EINTR) {
    outgoing_.clear();
  }
}

void Link::prepare(Poller& poller) const {
  if (loss_) return;
  poller.watch(socket_.get());
  if (!outgoing_.empty()) poller.watch_for_room(socket_.get());
  if (next_beat_ != kNever) poller.wake_after(next_beat_ - Clock::process_time());
  if (terms_.longest_silence) poller.wake_after(*terms_.longest_silence / kBeatsPerTimeout);
}

void Link::advance(const Poller& poller) {
  if (loss_) return;
  const Instant now = Clock::process_time();
  const Seconds elapsed = now - std::exchange(last_look_, now);
  // After a long gap we were busy, and what came meanwhile is still unread.
  if (terms_.longest_silence) silence_ += std::min(elapsed, *terms_.longest_silence / 3);
  if (poller.is_ready(socket_.get())) {
    read_some();
    flush();
  }
  if (terms_.peer_patience && now >= next_beat_) {
    next_beat_ = after(now, *terms_.peer_patience / kBeatsPerTimeout);
    if (outgoing_.empty()) send(Message("beat"));
  }
  if (!loss_ && terms_.longest_silence && silence_ >= *terms_.longest_silence) {
    loss_ = concat("nothing was heard from it for ", terms_.longest_silence->count(), " s",
                   is_trusted_ ? " (--node-timeout)" : "");
  }
}

void Link::read_some() {
  std::array<char, kReadBytes> buffer;
  const ssize_t size = read(socket_.get(), buffer.data(), buffer.size());
  if (size > 0) {
    incoming_.append(buffer.data(), static_cast<std::size_t>(size));
    if (is_trusted_) silence_ = Seconds(0);
  } else if (size == 0 || errno == ECONNRESET) {
    loss_ = "its connection closed";
  } else if (errno != EAGAIN && errno != EINTR) {
    loss_ = error_text(errno);
  }
}

std::optional<Message> Link::take_frame() {
  std::uint32_t size = 0;
  if (incoming_.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, incoming_.data(), sizeof size);
  size = ntohl(size);
  if (size > (is_trusted_ ? kLargestMessage : kLargestFromStranger)) {
    throw ProtocolError("a message is too large");
  }
  if (incoming_.size() < sizeof size + size) return std::nullopt;
  Message message = Message::decode(std::string_view(incoming_).substr(sizeof size, size));
  incoming_.erase(0, sizeof size + size);
  return message;
}

std::optional<Message> Link::receive() {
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

void Link::reject(const ProtocolError& error) {
  incoming_.clear();
  loss_ = concat("it does not speak as a launcher does: ", error.what());
}

// The message that was delayed least tells the most.
std::int64_t Link::clock_offset_ns() const {
  return clock_offsets_.empty() ? 0 : std::ranges::min(clock_offsets_);
}

std::pair<FileDescriptor, FileDescriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "cannot make a socket");
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

}  // namespace xlaunch
