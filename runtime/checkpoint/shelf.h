#pragma once

#include <future>

#include "lib/checkpoint/folder.h"
#include "runtime/checkpoint/snapshot.h"
#include "runtime/comm/communicator.h"

namespace xlaunch::detail {

/// The folder of checkpoints, as all ranks use it together. Only rank 0 changes its listing. Every
/// call but `is_busy` is collective, and an error on any rank is thrown on all.
///
/// A save has two stages, each on a thread: every rank writes its file, then rank 0 commits.
class Shelf {
 public:
  Shelf(std::shared_ptr<Communicator> world, std::filesystem::path folder,
        store::Retention retention);
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;
  ~Shelf();

  /// The newest checkpoint whose every byte is right. Damaged ones are set aside, with a word to
  /// the user; if there are only such, that is an error.
  std::optional<store::Checkpoint> newest();
  std::optional<store::Checkpoint> best();
  /// Until then, a save into a folder that holds checkpoints is refused.
  void note_resumed() { follows_on_ = true; }

  void begin_save(Snapshot snapshot, std::int64_t step, std::optional<double> metric);
  [[nodiscard]] bool is_saving() const { return stage_.valid(); }
  /// Whether this rank's thread is still at work on the present stage.
  [[nodiscard]] bool is_busy() const;
  /// Waits for the present stage, and starts the next if there is one.
  void advance();
  void finish();

 private:
  /// Returns what `action` gives on each rank. Throws with the first rank's error, if any has one.
  std::vector<std::string> together(const std::string& doing,
                                    const std::function<std::string()>& action) const;
  std::string on_rank_0(const std::string& doing, const std::function<std::string()>& action) const;
  void require_shared_folder();
  /// What is wrong with it, or "".
  [[nodiscard]] std::string find_damage(const std::filesystem::path& path) const;

  std::shared_ptr<Communicator> world_;
  std::filesystem::path folder_;
  store::Retention retention_;
  std::optional<store::FolderWriter> writer_;
  bool follows_on_ = false;  // this run continues what the folder holds

  std::int64_t step_ = 0;
  std::optional<double> metric_;
  std::filesystem::path begun_;
  at::Tensor staging_;
  bool is_committing_ = false;
  std::future<std::string> stage_;
};

}  // namespace xlaunch::detail
