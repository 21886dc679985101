#pragma once

#include <optional>

#include "apps/launch/nodes/job_keys.h"
#include "lib/base/reserved_port.h"

namespace xlaunch {

/// This launcher's part in choosing the coordinator through etcd. The coordinator is the launcher
/// that last wrote the job's record. Every write is a compare-and-swap, so one that has been
/// replaced can record nothing more; its lease only tells the others when to replace it.
class Election {
 public:
  struct Ending {
    std::string report;
    int exit_code = 0;
  };

  Election(const Job& job, Console& console);

  void prepare(Poller& poller) const;
  void advance();
  /// A call is under way or due, so what is known may be out of date.
  [[nodiscard]] bool is_busy() const;
  [[nodiscard]] std::string describe_etcd() const { return keys_.describe(); }

  // For a candidate, as every launcher is at first.

  /// Of another launcher that holds the lease.
  [[nodiscard]] const JobRecord* coordinator() const;
  /// That launcher has admitted this one.
  void follow(const JobRecord& record);
  /// Its port is closed. If this launcher was following it, there is no need to wait for its lease.
  void note_refused(const JobRecord& record);
  /// This launcher is leaving, and must not be elected.
  void withdraw();
  /// Of the job that this launcher was part of.
  [[nodiscard]] const std::optional<Ending>& ending() const { return ending_; }
  [[nodiscard]] bool has_won() const { return role_ == Role::kCoordinator; }
  [[nodiscard]] bool is_on_etcd_host() const;

  // For a follower.

  void note_start(const JobAttempt& attempt);
  /// It has lost the coordinator, and is a candidate again.
  void stand();
  /// Why the coordinator, which may be this launcher, is that no more.
  [[nodiscard]] const std::optional<std::string>& deposition() const { return deposition_; }

  // For the coordinator.

  [[nodiscard]] const JobRecord& record() const { return record_; }
  void write(const JobProgress& progress);
  /// Also gives up the lease, so that another is elected at once.
  void resign(const JobProgress& progress);
  /// etcd has all that was written.
  [[nodiscard]] bool is_written() const;

 private:
  enum class Role : std::uint8_t { kCandidate, kFollower, kCoordinator };

  void on_view(const JobKeys::View& view);
  void check_own_term(const JobRecord& found);
  void check_coordinator(const JobKeys::View& view);
  void consider_claim(const JobKeys::View& view);
  void find_ending(const JobRecord& found);
  [[nodiscard]] JobRecord make_claim(const std::optional<JobRecord>& found);
  [[nodiscard]] Seconds vacancy() const;
  void call_now() { next_call_ = Clock::process_time(); }

  const Job& job_;
  JobKeys keys_;
  std::string token_;
  Role role_ = Role::kCandidate;
  JobRecord record_;  // our own; else the last seen of the job that we are in, if any
  std::optional<JobRecord> claim_;
  std::optional<ReservedPort> port_;
  std::optional<Ending> ending_;
  std::optional<std::string> deposition_;
  std::string followed_;  // the token of the last coordinator that admitted us
  std::int64_t next_generation_ = 0;
  bool is_followed_dead_ = false;
  bool has_withdrawn_ = false;
  bool has_resigned_ = false;
  Instant next_call_ = Clock::process_time();
  Instant vacant_since_ = kNever;
};

}  // namespace xlaunch
