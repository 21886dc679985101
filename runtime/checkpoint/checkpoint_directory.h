#pragma once

#include <future>

#include "lib/checkpoint/checkpoint_writer.h"
#include "runtime/checkpoint/snapshot.h"
#include "runtime/comm/communicator.h"

namespace xlaunch::detail {

/// The folder of checkpoints, as all ranks use it together. Only rank 0 changes its listing. Every
/// call but `is_busy` is collective, and an error on any rank is thrown on all.
///
/// A save needs nothing more of the training thread once it has begun: a thread on each rank writes
/// its file and tells rank 0's, which commits.
class CheckpointDirectory {
 public:
  CheckpointDirectory(std::shared_ptr<Communicator> world, StatusPage status,
                      std::filesystem::path folder, store::Retention retention);
  CheckpointDirectory(const CheckpointDirectory&) = delete;
  CheckpointDirectory& operator=(const CheckpointDirectory&) = delete;
  ~CheckpointDirectory();

  /// The newest checkpoint whose every byte is right. Damaged ones are set aside, with a word to
  /// the user; if there are only such, that is an error.
  std::optional<store::Checkpoint> newest();
  std::optional<store::Checkpoint> best();
  /// Until then, a save into a folder that holds checkpoints is refused.
  void note_resumed() { is_empty_or_resumed_ = true; }
  [[nodiscard]] bool is_empty_or_resumed() const { return is_empty_or_resumed_; }
  void require_empty_or_resumed() const;

  void begin_save(Snapshot snapshot, std::int64_t step, std::optional<double> metric);
  /// Whether this rank's thread is still at work.
  [[nodiscard]] bool is_busy() const;
  void finish();

 private:
  void write_and_commit(Snapshot& snapshot, const std::filesystem::path& staged);
  std::string on_rank_0(const std::string& doing, const std::function<std::string()>& action) const;
  void require_shared_folder();
  /// What is wrong with it, or "".
  [[nodiscard]] std::string find_damage(const std::filesystem::path& path) const;

  std::shared_ptr<Communicator> world_;
  std::shared_ptr<Communicator> savers_;
  StatusPage status_;
  std::filesystem::path folder_;
  store::Retention retention_;
  std::shared_ptr<store::Store> store_;
  std::optional<store::CheckpointWriter> writer_;  // on rank 0
  bool is_empty_or_resumed_ = false;

  at::Tensor staging_;
  std::future<void> save_;
};

}  // namespace xlaunch::detail
