#include "runtime/checkpoint/checkpoint_directory.h"

#include <algorithm>
#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/comm/error.h"

namespace xlaunch::detail {
namespace fs = std::filesystem;
namespace {

// The first character of what a rank tells the others.
constexpr char kResult = '=';
constexpr char kUsageError = '?';
constexpr char kError = '!';

/// Returns what `action` gives on each rank. Throws with the first rank's error, if any has one.
std::vector<std::string> together(const Communicator& ranks, const std::string& doing,
                                  const std::function<std::string()>& action) {
  std::string mine;
  try {
    mine = kResult + action();
  } catch (const UsageError& error) {
    mine = concat(kUsageError, error.what());
  } catch (const std::exception& error) {
    mine = concat(kError, doing, " failed on rank ", ranks.rank(), ": ", error.what());
  }
  auto all = ranks.gather_texts("checkpoints", mine);
  for (std::string& text : all) {
    const char kind = text.front();
    text.erase(0, 1);
    if (kind == kUsageError) throw UsageError(text);
    if (kind == kError) throw std::runtime_error(text);
  }
  return all;
}

}  // namespace

CheckpointDirectory::CheckpointDirectory(std::shared_ptr<Communicator> world, StatusPage status,
                                         fs::path folder, store::Retention retention)
    : world_(std::move(world)),
      savers_(world_->side_group()),
      status_(std::move(status)),
      folder_(std::move(folder)),
      retention_(retention) {
  const auto findings = together(*world_, "the opening of " + folder_.string(), [this] {
    store_ = store::open_store(folder_);
    if (world_->rank() != 0) return "";
    writer_.emplace(store_, folder_);
    return store::list_checkpoints(*store_, folder_).empty() ? "empty" : "";
  });
  is_empty_or_resumed_ = findings.front() == "empty";
  require_shared_folder();
}

CheckpointDirectory::~CheckpointDirectory() {
  if (is_busy()) status_.wait_after_error("the save", [this] { save_.wait(); });
}

std::string CheckpointDirectory::on_rank_0(const std::string& doing,
                                           const std::function<std::string()>& action) const {
  return together(*world_, doing, [&] { return world_->rank() == 0 ? action() : ""; }).front();
}

void CheckpointDirectory::require_shared_folder() {
  if (world_->size() == 1) return;
  const fs::path probe = on_rank_0("writing to " + folder_.string(),
                                   [this] { return writer_->begin(0).filename().string(); });
  const auto sees = together(*world_, "looking into " + folder_.string(),
                             [&] { return store_->stat(folder_ / probe).exists ? "yes" : ""; });
  if (writer_) writer_->abandon(folder_ / probe);
  std::vector<int> blind;
  for (int rank = 0; rank < world_->size(); ++rank) {
    if (sees[rank].empty()) blind.push_back(rank);
  }
  if (blind.empty()) return;
  throw UsageError(concat(name_ranks(blind), " cannot see what rank 0 writes in ", folder_.string(),
                          "; keep checkpoints in a folder that all nodes share"));
}

std::string CheckpointDirectory::find_damage(const fs::path& path) const {
  const auto findings = together(*world_, "the checking of " + path.string(), [&]() -> std::string {
    try {
      const store::Checkpoint checkpoint(store_, path);
      const auto& files = checkpoint.manifest().files;
      for (std::size_t i = world_->rank(); i < files.size(); i += world_->size())
        checkpoint.verify(files[i]);
      return "";
    } catch (const store::DamagedError& error) {
      return error.what();
    }
  });
  const auto damage = std::ranges::find_if_not(findings, &std::string::empty);
  return damage == findings.end() ? "" : *damage;
}

std::optional<store::Checkpoint> CheckpointDirectory::newest() {
  finish();
  const std::string listing = on_rank_0("the listing of " + folder_.string(), [this] {
    std::vector<std::string> listed;
    for (const auto& entry : store::list_checkpoints(*store_, folder_))
      listed.push_back(entry.name());
    return join(listed, "/");
  });
  const auto names = split(listing, '/');
  std::vector<std::string> damages;
  while (damages.size() < names.size()) {
    const std::string damage = find_damage(folder_ / names[damages.size()]);
    if (damage.empty()) break;
    damages.push_back(damage);
  }
  if (names.empty()) return std::nullopt;
  if (damages.size() == names.size()) {
    throw UsageError(concat("no checkpoint in ", folder_.string(),
                            " is whole; restore one, or move the folder away to start afresh:\n  ",
                            join(damages, "\n  ")));
  }
  on_rank_0("the setting aside of a damaged checkpoint", [&] {
    for (std::size_t i = 0; i < damages.size(); ++i) {
      std::cerr << concat("xlaunch: passing over a damaged checkpoint: ", damages[i],
                          "; it is now ", writer_->set_aside(folder_ / names[i]).string(), '\n');
    }
    return "";
  });
  return store::Checkpoint(store_, folder_ / names[damages.size()]);
}

std::optional<store::Checkpoint> CheckpointDirectory::best() {
  finish();
  const std::string name = on_rank_0("the listing of " + folder_.string(), [this] {
    const auto best = store::best_checkpoint(store_, folder_, retention_.higher_is_better);
    return best ? best->name() : "";
  });
  if (name.empty()) return std::nullopt;
  if (const std::string damage = find_damage(folder_ / name); !damage.empty())
    throw store::DamagedError(damage);
  return store::Checkpoint(store_, folder_ / name);
}

void CheckpointDirectory::require_empty_or_resumed() const {
  if (is_empty_or_resumed_) return;
  throw UsageError(concat(
      folder_.string(),
      " holds the checkpoints of an earlier run; call resume() first, or use another folder"));
}

void CheckpointDirectory::begin_save(Snapshot snapshot, std::int64_t step,
                                     std::optional<double> metric) {
  snapshot.manifest.state[store::kHigherIsBetterKey] = retention_.higher_is_better;
  finish();
  require_empty_or_resumed();
  const fs::path staged = folder_ / on_rank_0(concat("the save at step ", step), [&] {
                            return writer_->begin(step).filename().string();
                          });
  snapshot.manifest.step = step;
  snapshot.manifest.metric = metric;
  world_->device().flush();
  snapshot.freeze(staging_, world_->device());
  save_ = std::async(std::launch::async, [this, snapshot = std::move(snapshot), staged]() mutable {
    write_and_commit(snapshot, staged);
  });
}

void CheckpointDirectory::write_and_commit(Snapshot& snapshot, const fs::path& staged) {
  const std::string doing = concat("the save at step ", snapshot.manifest.step);
  try {
    const auto parts = together(*savers_, doing, [&] {
      snapshot.write(*store_, staged);
      return snapshot.describe_part();
    });
    together(*savers_, doing, [&] {
      if (!writer_) return std::string();
      store::Manifest manifest = Snapshot::merge(parts);
      manifest.step = snapshot.manifest.step;
      manifest.metric = snapshot.manifest.metric;
      return writer_->commit(staged, std::move(manifest), retention_).string();
    });
  } catch (const PeerError&) {
    throw;  // others may still be writing; the next run clears up
  } catch (const std::exception& error) {
    if (writer_) writer_->abandon(staged);
    throw std::runtime_error(
        concat(error.what(), "; the earlier checkpoints in ", folder_.string(), " are untouched"));
  }
}

bool CheckpointDirectory::is_busy() const {
  return save_.valid() && save_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void CheckpointDirectory::finish() {
  if (!save_.valid()) return;
  status_.enter_collective("the save");
  save_.get();
  status_.leave_collective();
}

}  // namespace xlaunch::detail
