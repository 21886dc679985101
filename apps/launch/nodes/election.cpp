#include "apps/launch/nodes/election.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kCandidateInterval{0.25};
constexpr Seconds kLongestInterval{1};
constexpr int kRenewalsPerLease = 6;
// When it was etcd that stalled, this lets the coordinator take its lease again.
constexpr Seconds kFollowerPatience{5};
// A job's own launchers come first, as only they carry its restart count on.
constexpr Seconds kNewcomerPatience = 2 * kFollowerPatience;
constexpr std::size_t kLongestRecordedReport = std::size_t{64} << 10U;

bool is_held(const JobKeys::View& view) {
  return view.lease_revision != 0 && view.record && !view.record->progress.exit_code;
}

}  // namespace

Election::Election(const Job& job, Console& console)
    : job_(job), keys_(job, console), token_(random_token()) {}

void Election::prepare(Poller& poller) const {
  keys_.prepare(poller);
  if (!keys_.is_calling()) poller.wake_after(next_call_ - Clock::process_time());
}

void Election::advance() {
  const bool was_calling = keys_.is_calling();
  if (keys_.advance()) on_view(keys_.view());
  if (keys_.is_calling()) return;
  const Instant now = Clock::process_time();
  if (was_calling) {
    const Seconds lease(job_.plan.settings.number("cluster.node_timeout"));
    const Seconds usual = std::min(lease / kRenewalsPerLease, kLongestInterval);
    const Seconds interval = role_ == Role::kCandidate ? kCandidateInterval : usual;
    next_call_ = std::min(next_call_, after(now, interval));
  }
  if (now < next_call_) return;
  next_call_ = kNever;
  const bool leads = has_won() && !deposition_;
  std::optional<JobKeys::Write> write;
  if (leads && !is_written()) write = {record_, !has_resigned_};
  if (claim_) write = {*claim_};
  claim_.reset();
  keys_.begin_call(leads, write);
}

bool Election::is_busy() const { return keys_.is_calling() || Clock::process_time() >= next_call_; }

void Election::on_view(const JobKeys::View& view) {
  vacant_since_ = is_held(view) ? kNever : std::min(vacant_since_, Clock::process_time());
  if (has_won()) {
    if (view.record) check_own_term(*view.record);
    if (!deposition_ && !is_written()) call_now();
  } else if (role_ == Role::kFollower) {
    check_coordinator(view);
  } else if (view.record && view.record->coordinator == token_) {
    role_ = Role::kCoordinator;
    record_ = *view.record;
  } else {
    consider_claim(view);
  }
}

Seconds Election::vacancy() const {
  return vacant_since_ == kNever ? Seconds(0) : Clock::process_time() - vacant_since_;
}

void Election::check_own_term(const JobRecord& found) {
  if (found.coordinator == token_ || is_written()) return;
  deposition_ = concat("its lease in etcd expired, and the node at ", found.address,
                       " was elected in its place");
}

void Election::check_coordinator(const JobKeys::View& view) {
  if (view.record && view.record->coordinator != followed_) {
    deposition_ = concat("the node at ", view.record->address, " was elected in its place");
    return;
  }
  if (view.record) record_ = *view.record;
  if (vacancy() >= kFollowerPatience) deposition_ = "it holds no lease in etcd";
}

void Election::consider_claim(const JobKeys::View& view) {
  const bool is_member = !followed_.empty();
  if (is_member && view.record) find_ending(*view.record);
  if (ending_ || has_withdrawn_ || coordinator() != nullptr) return;
  const bool is_unfinished = view.record && !view.record->progress.exit_code;
  if (!is_member && is_unfinished && vacancy() < kNewcomerPatience) return;
  claim_ = make_claim(view.record);
  call_now();
}

void Election::find_ending(const JobRecord& found) {
  const JobProgress& progress = found.progress;
  if (progress.job == record_.progress.job) {
    record_ = found;
    if (progress.exit_code) ending_ = {progress.report, *progress.exit_code};
  } else if (found.previous_job == record_.progress.job) {
    ending_ = {"", found.previous_exit_code};
  } else {
    ending_ = {"another job has taken this one's --rdzv-id.", kExitFailure};
  }
}

JobRecord Election::make_claim(const std::optional<JobRecord>& found) {
  JobRecord claim = found.value_or(record_);  // an etcd that has lost its data gets it back
  JobProgress& progress = claim.progress;
  if (!followed_.empty()) {
    progress.next_generation = std::max(progress.next_generation, next_generation_);
  } else if (found && !progress.exit_code) {
    // No launcher of it is left. With its token, checkpoint stores let the new ranks in at once.
    progress = {.job = progress.job, .next_generation = progress.next_generation};
  } else {
    claim.previous_job = progress.job;
    claim.previous_exit_code = progress.exit_code.value_or(kExitFailure);
    progress = {.job = random_token()};
  }
  const Rendezvous& rendezvous = job_.plan.rendezvous;
  claim.coordinator = token_;
  claim.address =
      rendezvous.local_address.value_or(is_on_etcd_host() ? job_.host : keys_.own_address());
  if (job_.plan.settings.text("cluster.master_port") != "auto") {
    claim.port = static_cast<int>(job_.plan.settings.integer("cluster.master_port"));
  } else {
    if (!port_) port_ = ReservedPort::any_free();
    claim.port = port_->number();
  }
  return claim;
}

bool Election::is_on_etcd_host() const { return is_loopback(keys_.own_address()); }

const JobRecord* Election::coordinator() const {
  const JobKeys::View& view = keys_.view();
  if (!view.record || !is_held(view) || ending_) return nullptr;
  return is_followed_dead_ && view.record->coordinator == followed_ ? nullptr : &*view.record;
}

void Election::follow(const JobRecord& record) {
  role_ = Role::kFollower;
  record_ = record;
  followed_ = record.coordinator;
  is_followed_dead_ = false;
}

void Election::note_refused(const JobRecord& record) {
  if (record.coordinator != followed_) return;
  is_followed_dead_ = true;
  call_now();
}

void Election::withdraw() {
  has_withdrawn_ = true;
  claim_.reset();
  call_now();
}

void Election::note_start(const JobAttempt& attempt) { next_generation_ = attempt.generation + 1; }

void Election::stand() {
  role_ = Role::kCandidate;
  deposition_.reset();
  call_now();
}

void Election::write(const JobProgress& progress) {
  record_.progress = progress;
  record_.progress.report = progress.report.substr(0, kLongestRecordedReport);
  call_now();
}

void Election::resign(const JobProgress& progress) {
  has_resigned_ = true;
  write(progress);
}

// A last write's answer can be lost, and the record have moved on by the next call.
bool Election::is_written() const {
  const JobKeys::View& view = keys_.view();
  if (!view.record) return false;
  if (has_resigned_ && view.record->coordinator != token_) return true;
  if (has_resigned_) return view.record == record_ && !view.is_lease_ours;
  if (view.record->previous_job == record_.progress.job)
    return view.record->previous_exit_code == record_.progress.exit_code;
  return view.record == record_ && view.is_lease_ours;
}

}  // namespace xlaunch
