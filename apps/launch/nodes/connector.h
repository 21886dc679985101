#pragma once

#include <optional>

#include "apps/common/console/console.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// Calls the coordinator until it admits this node, since nodes start in any order.
class Dialer {
 public:
  struct Admission {
    Link link;
    std::string coordinator_host;
  };

  Dialer(const Job& job, Console& console);

  void prepare(Poller& poller) const;
  /// Throws UsageError when it is refused, and std::runtime_error after --join-timeout.
  std::optional<Admission> advance(const Poller& poller);
  /// Why this launcher is not node 0 itself, for the messages.
  void note_own_obstacle(const std::string& why) {
    own_obstacle_ = "; this launcher could not be node 0: " + why;
  }
  /// Between two calls.
  [[nodiscard]] bool is_idle() const { return !link_; }

 private:
  void call();
  void hang_up(const std::string& why);
  /// True once this node is admitted.
  bool answer(Link& link, const Message& message);

  const Job& job_;
  Console& console_;
  std::string endpoint_;
  Instant began_ = Clock::now();
  Instant deadline_;
  Instant next_call_ = began_;
  Instant next_notice_;
  std::size_t calls_ = 0;
  std::string called_;
  std::string obstacle_ = "no answer yet";
  std::string own_obstacle_;
  std::optional<Link> link_;
  std::string their_challenge_;
  std::string our_challenge_;
};

}  // namespace xlaunch
