#pragma once

#include <deque>
#include <optional>
#include <string>

#include "apps/common/process/poller.h"
#include "apps/launch/nodes/message.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// Messages to and from another launcher. It never blocks, and notices silence.
///
/// A new link is a stranger's: its messages must be small, and it is lost after ten seconds.
class Link {
 public:
  struct Terms {
    std::optional<Seconds> longest_silence;
    /// The other side's limit, within which we send several heartbeats.
    std::optional<Seconds> peer_patience;
  };

  explicit Link(FileDescriptor socket);
  void trust(const Terms& terms);

  void send(Message message);
  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// Call it until it gives nothing, and only then look at loss().
  std::optional<Message> receive();

  /// Why nothing more will come.
  [[nodiscard]] const std::optional<std::string>& loss() const { return loss_; }
  /// Gives up on a peer that broke the protocol.
  void reject(const ProtocolError& error);
  [[nodiscard]] int socket() const { return socket_.get(); }
  /// What to add to a time of day on the peer's clock to have it on ours.
  [[nodiscard]] std::int64_t clock_offset_ns() const;

 private:
  void flush();
  void read_some();
  std::optional<Message> take_frame();

  FileDescriptor socket_;
  Terms terms_;
  bool is_trusted_ = false;
  std::string incoming_;
  std::string outgoing_;
  Seconds silence_{0};
  Instant last_look_ = Clock::process_time();
  Instant next_beat_ = kNever;
  std::deque<std::int64_t> clock_offsets_;
  std::optional<std::string> loss_;
};

/// Two connected sockets.
std::pair<FileDescriptor, FileDescriptor> make_socket_pair();

}  // namespace xlaunch
