#include "lib/checkpoint/object/bucket_lock.h"

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <fstream>
#include <iostream>
#include <random>

#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

constexpr std::chrono::seconds kHeartbeatInterval{2};  // Google allows one write a second
constexpr std::chrono::milliseconds kLookInterval{500};
constexpr std::chrono::seconds kLongestSilence{10};
constexpr auto kMostLooks = kLongestSilence / kLookInterval;

std::string own_pid_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return boot + std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string();
}

bool has_died_here(const FolderRecord& holder) {
  return holder.host == host_name() && holder.pid_space == own_pid_space() && holder.pid > 0 &&
         kill(static_cast<pid_t>(holder.pid), 0) != 0 && errno == ESRCH;
}

std::string holder_label(const FolderRecord& holder) {
  return concat("pid ", holder.pid, " on ", quote(holder.host));
}

}  // namespace

BucketLock::BucketLock(std::shared_ptr<ObjectClient> client, Location folder, JobAttempt attempt)
    : client_(std::move(client)),
      folder_(std::move(folder)),
      record_{std::move(attempt), host_name(), getpid(), own_pid_space()} {
  try {
    while (!try_to_take()) {
      release();
      std::this_thread::sleep_for(std::random_device()() % 100 * kLookInterval / 50);
    }
  } catch (...) {
    release();
    throw;
  }
}

BucketLock::~BucketLock() { release(); }

Location BucketLock::heartbeat_of(const std::string& epoch) const {
  return folder_ / kRecordsFolder / RecordListing::heartbeat_name(epoch);
}

/// Throws if it is the other way round.
bool BucketLock::supersedes(const FolderRecord& holder) const {
  const JobAttempt& ours = record_.attempt;
  if (ours.job.empty() || ours.job != holder.attempt.job) return false;
  if (ours.generation >= holder.attempt.generation)
    return ours.generation > holder.attempt.generation;
  throw LockedError(concat("a later start of this job (", holder_label(holder), ") has taken over ",
                           folder_.string()));
}

void BucketLock::wait_until_free(const std::string& epoch) const {
  const auto first = FolderRecord::read(*client_, heartbeat_of(epoch));
  if (!first || supersedes(*first)) return;
  // In looks and not in time, so that a store that is away does not make the holder seem silent.
  for (int looks = 0; looks < kMostLooks; ++looks) {
    if (has_died_here(*first)) return;
    std::this_thread::sleep_for(kLookInterval);
    const auto latest = FolderRecord::read(*client_, heartbeat_of(epoch));
    if (!latest) return;
    if (latest->serial == first->serial) continue;
    throw LockedError(concat("another job (", holder_label(*first), ") is writing checkpoints to ",
                             folder_.string(), "; stop it, or use another folder"));
  }
  std::cerr << concat("xlaunch: taking over ", folder_.string(), " from ", holder_label(*first),
                      ", which has been silent for ", kLongestSilence.count(), " s\n");
}

bool BucketLock::try_to_take() {
  const auto newest = read_newest_record(*client_, folder_);
  const RecordListing& before = newest.second;
  static_cast<void>(supersedes(newest.first));
  const std::vector<std::string> rivals = before.claims();
  for (const std::string& epoch : rivals) wait_until_free(epoch);

  epoch_ = before.new_epoch();
  start_heartbeat();
  const auto [inherited, after] = read_newest_record(*client_, folder_);
  const auto is_expected = [&](const std::string& epoch) {
    return epoch == epoch_ || epoch == before.recorded_epoch() ||
           std::ranges::count(rivals, epoch) > 0;
  };
  record_.unlisted = inherited.unlisted;
  return is_expected(after.recorded_epoch()) && std::ranges::all_of(after.claims(), is_expected);
}

void BucketLock::start_heartbeat() {
  FolderRecord first = record_;
  first.unlisted.clear();
  client_->write_text(heartbeat_of(epoch_), first.to_text());
  heartbeat_ = std::jthread([this, beat = std::move(first)](const std::stop_token& stop) mutable {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, kHeartbeatInterval, [&] { return stop.stop_requested(); })) {
      try {
        ++beat.serial;
        // One that is cancelled at once could arrive after the release.
        client_->write_text(heartbeat_of(epoch_), beat.to_text(), std::stop_token());
      } catch (const std::exception&) {
        continue;  // at worst another job takes the lock, which the next update finds
      }
    }
  });
}

void BucketLock::release() noexcept {
  heartbeat_ = {};
  try {
    if (!epoch_.empty())
      client_->remove(heartbeat_of(std::exchange(epoch_, "")), std::stop_token());
  } catch (const std::exception&) {
    return;  // the next job waits for the silence
  }
}

UnlistedNames BucketLock::unlisted() const {
  const std::scoped_lock lock(mutex_);
  return record_.unlisted;
}

RecordListing BucketLock::confirm() const {
  // A rival that has only announced itself withdraws if it did not know of us.
  for (int looks = 0; looks < kMostLooks; ++looks) {
    RecordListing listing(*client_, folder_);
    if (listing.recorded_epoch() > epoch_) break;
    if (!listing.has_claim_after(epoch_)) return listing;
    std::this_thread::sleep_for(kLookInterval);
  }
  throw LockLostError(concat("another job, or a later start of this one, has taken over ",
                             folder_.string(), ", so this one can save no more"));
}

void BucketLock::update(const std::function<void(UnlistedNames&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(record_.unlisted);
  // A new name each time, so that a request that arrives late undoes nothing.
  const std::string name = RecordListing::record_name(epoch_, ++record_.serial);
  client_->write_text(folder_ / kRecordsFolder / name, record_.to_text());
  const RecordListing listing = confirm();
  try {
    for (const std::string& old : listing.records) {
      if (old < name) client_->remove(folder_ / kRecordsFolder / old, std::stop_token());
    }
    for (const std::string& old : listing.heartbeats) {
      if (RecordListing::epoch_of(old) < epoch_)
        client_->remove(folder_ / kRecordsFolder / old, std::stop_token());
    }
  } catch (const std::system_error&) {
    return;  // they no longer count, and the next update tries again
  }
}

}  // namespace xlaunch::store
