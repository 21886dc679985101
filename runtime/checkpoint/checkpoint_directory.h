#pragma once

#include "runtime/checkpoint/fetch_plan.h"
#include "runtime/checkpoint/saver.h"

namespace xlaunch::detail {

/// The folder of checkpoints, on a disk or in an object store, as all ranks use it together. Only
/// rank 0 changes its listing. Every call that is not const is collective, and an error on any rank
/// is thrown on all.
class CheckpointDirectory {
 public:
  /// What this rank would load of a checkpoint.
  using Wants = std::function<std::vector<WantedRun>(const store::Checkpoint&)>;

  CheckpointDirectory(std::shared_ptr<Communicator> world, const StatusPage& status,
                      RunRecord& record, const store::Location& folder, store::Retention retention,
                      store::StoreOptions store_options);

  [[nodiscard]] bool is_remote() const { return at_.is_remote(); }
  [[nodiscard]] const store::Location& folder() const { return at_.folder; }
  [[nodiscard]] const store::Store& store() const { return *at_.store; }
  /// Runs work that uses the store. Waiting for an object store is no hang, as that has a time-out
  /// of its own.
  void with_store(const std::function<void()>& work);

  /// The newest checkpoint whose every byte is right. Damaged ones are set aside, with a word to
  /// the user; if there are only such, that is an error.
  std::optional<store::Checkpoint> newest(const Wants& wants);
  std::optional<store::Checkpoint> best(const Wants& wants);
  /// Until then, a save into a folder that holds checkpoints is refused.
  void note_resumed(std::int64_t step, const std::string& run_id);
  [[nodiscard]] bool is_empty_or_resumed() const { return is_empty_or_resumed_; }
  void require_empty_or_resumed() const;

  /// These three are as in Saver.
  void begin_save(Snapshot snapshot, std::shared_ptr<store::InputFile> log);
  [[nodiscard]] bool is_busy() const { return saver_.is_busy(); }
  void finish() { saver_.finish(); }

 private:
  std::vector<std::string> on_all(const std::string& doing, const RankAction& action);
  std::string on_rank_0(const std::string& doing, const RankAction& action);
  /// As `on_all`, but one rank's DamagedError is the same on all.
  std::vector<std::string> check_on_all(const store::Location& path, const RankAction& action);
  void require_same_store();
  /// Throws DamagedError.
  store::Checkpoint verified(const store::Location& path, const Wants& wants);

  std::shared_ptr<Communicator> world_;
  Destination at_;
  bool is_empty_or_resumed_ = false;
  Saver saver_;
};

}  // namespace xlaunch::detail
