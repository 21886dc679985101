#pragma once

#include <functional>
#include <span>
#include <stop_token>

#include "lib/checkpoint/object/rclone_server.h"

namespace xlaunch::store {

/// Counts the time for which a call has made no progress, tells the user, and ends the call with
/// std::errc::timed_out. Time for which this process was stopped does not count.
class StallTimer {
 public:
  using Duration = std::chrono::duration<double>;
  struct Options {
    std::string doing;  // such as "read s3://bucket/file"
    Duration limit{};
    /// Marks a call whose failure does no harm: it is not reported, and ends on request.
    std::optional<std::stop_token> optional;
  };

  explicit StallTimer(Options options) : options_(std::move(options)) {}

  [[nodiscard]] const std::string& doing() const { return options_.doing; }
  [[nodiscard]] bool is_optional() const { return options_.optional.has_value(); }
  void note_cause(std::string cause) { cause_ = std::move(cause); }
  void note_progress();
  /// Whether the descriptor became readable within a short while. With -1, it only waits.
  bool wait_for(int descriptor);

 private:
  Options options_;
  std::string cause_ = "check the network and the endpoint";
  Duration stalled_{};
  Duration reported_{};
};

struct RcloneReply {
  int status = 0;
  std::string body;            // unless it went to `range`
  std::uint64_t received = 0;  // in `range`
  bool is_whole = false;       // or else the connection broke
};

struct RcloneRequest {
  std::string head;  // the first line, and any headers
  std::string body;
  std::span<char> range;  // takes the body of a "206 Partial Content"
  /// Called about once a second until the reply starts.
  std::function<void()> while_waiting;

  /// One exchange of HTTP/1.0. Closing the connection, as an exception does, cancels the work.
  RcloneReply send(RcloneServer& server, StallTimer& timer) const;
};

}  // namespace xlaunch::store
