#pragma once

#include "lib/checkpoint/object/folder_record.h"

namespace xlaunch::store {

class LockLostError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The lock on a folder in a bucket. It needs no compare-and-swap and no clock for its safety:
/// a new holder announces itself before it reads the record, and a holder looks for a successor
/// after it has written one. So whatever `update` has returned from, every successor knows.
class BucketLock {
 public:
  /// Throws UsageError if another job holds it, or a later attempt of this one has had it.
  BucketLock(std::shared_ptr<ObjectClient> client, Location folder, JobAttempt attempt);
  BucketLock(const BucketLock&) = delete;
  BucketLock& operator=(const BucketLock&) = delete;
  ~BucketLock();

  /// At first, what the last holder left.
  [[nodiscard]] UnlistedNames unlisted() const;
  /// Changes the record. After a LockLostError or any other, the change may or may
  /// not count, and the caller must not act on it.
  void update(const std::function<void(UnlistedNames&)>& change);

 private:
  bool try_to_take();
  void wait_until_free(const std::string& epoch) const;
  [[nodiscard]] bool supersedes(const FolderRecord& holder) const;
  void start_heartbeat();
  void release() noexcept;
  [[nodiscard]] RecordListing confirm() const;
  [[nodiscard]] Location heartbeat_of(const std::string& epoch) const;

  std::shared_ptr<ObjectClient> client_;
  Location folder_;
  std::string epoch_;
  mutable std::mutex mutex_;
  FolderRecord record_;
  std::jthread heartbeat_;
};

}  // namespace xlaunch::store
