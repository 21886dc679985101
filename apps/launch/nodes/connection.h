#pragma once

#include <deque>
#include <optional>
#include <string>

#include "apps/common/process/poller.h"
#include "apps/launch/nodes/message.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// Non-blocking messages to and from another launcher, with heartbeats. Until trust() is called,
/// messages must be small and the connection times out after ten seconds.
class Connection {
 public:
  struct Timeouts {
    std::optional<Seconds> idle_timeout;
    /// The peer's idle time-out, within which we send several heartbeats.
    std::optional<Seconds> peer_timeout;
    const char* idle_setting = "--node-timeout";  // for the message
  };

  explicit Connection(FileDescriptor socket);
  void trust(const Timeouts& timeouts);

  void send(Message message);
  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// Call it until it returns nothing, and only then check close_reason().
  std::optional<Message> receive();

  /// Set once the connection is closed or has timed out.
  [[nodiscard]] const std::optional<std::string>& close_reason() const { return close_reason_; }
  /// Gives up on a peer that broke the protocol.
  void reject(const ProtocolError& error);
  [[nodiscard]] int socket() const { return socket_.get(); }
  /// What to add to the peer's wall-clock times to put them on our clock.
  [[nodiscard]] std::int64_t clock_offset_ns() const;

 private:
  void flush();
  void read_some();
  std::optional<Message> take_frame();

  FileDescriptor socket_;
  Timeouts timeouts_;
  bool is_trusted_ = false;
  std::string incoming_;
  std::string outgoing_;
  Seconds idle_time_{0};
  Instant last_advance_ = Clock::process_time();
  Instant next_heartbeat_ = kNever;
  std::deque<std::int64_t> clock_offsets_;
  std::optional<std::string> close_reason_;
};

std::pair<FileDescriptor, FileDescriptor> make_socket_pair();

}  // namespace xlaunch
