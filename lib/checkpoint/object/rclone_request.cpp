#include "lib/checkpoint/object/rclone_request.h"

#include <poll.h>
#include <sys/socket.h>

#include <iostream>

#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

constexpr std::chrono::milliseconds kStallTick{100};
constexpr int kTicksInASecond = 10;
constexpr StallTimer::Duration kFirstStallReport{10};

class ReplyReader {
 public:
  ReplyReader(int socket, StallTimer& timer) : socket_(socket), timer_(timer) {}

  /// 0 at the end.
  std::size_t receive(std::span<char> out, const std::function<void()>& while_waiting = {}) {
    for (int ticks = 1;; ++ticks) {
      const ssize_t count = recv(socket_, out.data(), out.size(), 0);
      if (count >= 0 || (errno != EAGAIN && errno != EINTR)) return std::max<ssize_t>(count, 0);
      if (!timer_.wait_for(socket_) && while_waiting && ticks % kTicksInASecond == 0)
        while_waiting();
    }
  }

  bool append_to(std::string& text, const std::function<void()>& while_waiting = {}) {
    std::array<char, 16384> chunk{};
    const std::size_t count = receive(chunk, while_waiting);
    text.append(chunk.data(), count);
    return count > 0;
  }

 private:
  int socket_;
  StallTimer& timer_;
};

std::optional<std::int64_t> number_after(const std::string& head, std::string_view words) {
  const std::size_t found = head.find(words);
  if (found == std::string::npos) return std::nullopt;
  const std::size_t start = found + words.size();
  return parse_integer(head.substr(start, head.find_first_of(" \r", start) - start));
}

}  // namespace

void StallTimer::note_progress() {
  if (reported_ > Duration::zero())
    std::cerr << concat("xlaunch: the store answers again; going on to ", options_.doing, '\n');
  stalled_ = reported_ = {};
}

bool StallTimer::wait_for(int descriptor) {
  const auto start = std::chrono::steady_clock::now();
  pollfd readable{descriptor, POLLIN, 0};
  if (poll(&readable, 1, kStallTick.count()) > 0) return true;
  stalled_ += std::min<Duration>(std::chrono::steady_clock::now() - start, 2 * kStallTick);
  if (stalled_ >= options_.limit || (options_.optional && options_.optional->stop_requested())) {
    throw std::system_error(std::make_error_code(std::errc::timed_out),
                            concat("cannot ", options_.doing, ": the store made no progress for ",
                                   options_.limit.count(), " s (", cause_, ')'));
  }
  if (!options_.optional &&
      stalled_ >= std::max(2 * reported_, std::min(kFirstStallReport, options_.limit / 2))) {
    reported_ = stalled_;
    std::cerr << concat("xlaunch: the store has made no progress for ",
                        static_cast<int>(stalled_.count()), " s (", cause_, "); still trying to ",
                        options_.doing, ", for up to ", options_.limit.count(), " s\n");
  }
  return false;
}

RcloneReply RcloneRequest::send(RcloneServer& server, StallTimer& timer) const {
  const FileDescriptor socket = server.connect();
  if (!socket.is_open()) {
    timer.note_cause("rclone was killed as it started; is memory short?");
    return {};
  }
  const std::string text = concat(head, "\r\nContent-Length: ", body.size(), "\r\n\r\n", body);
  // A request is far smaller than a socket's buffer.
  if (::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) != std::ssize(text)) return {};

  ReplyReader reader(socket.get(), timer);
  std::string start;
  while (start.find("\r\n\r\n") == std::string::npos) {
    if (!reader.append_to(start, while_waiting)) return {};
  }
  RcloneReply reply{static_cast<int>(number_after(start, " ").value_or(0)),
                    start.substr(start.find("\r\n\r\n") + 4)};
  start.resize(start.size() - reply.body.size());
  const auto length = number_after(start, "\r\nContent-Length: ");
  if (reply.status != 206) {
    while (reader.append_to(reply.body)) continue;
    // What has no length is rclone's own JSON, whose outermost brace starts its last line.
    reply.is_whole = length ? length == std::ssize(reply.body) : reply.body.ends_with("\n}\n");
    return reply;
  }
  reply.received = std::exchange(reply.body, {}).copy(range.data(), range.size());
  while (reply.received < range.size()) {
    const std::size_t count = reader.receive(range.subspan(reply.received));
    if (count == 0) break;
    reply.received += count;
    timer.note_progress();
  }
  reply.is_whole = length && std::cmp_equal(*length, reply.received);
  return reply;
}

}  // namespace xlaunch::store
