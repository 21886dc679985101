#include "apps/checkpoint/selection.h"

#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/checkpoint.h"
#include "lib/checkpoint/retention.h"

namespace xlaunch {

Selection select_checkpoints(const store::Location& path, const store::StoreOptions& options) {
  const auto source = store::open_store(path, options);
  const char* advice = "; give a checkpoint (such as step-000000040) or the folder that holds it";
  const store::Store::Status status = source->stat(path);
  if (!status.is_folder) {
    throw UsageError(
        concat(path.string(), status.exists ? " is not a folder" : " does not exist", advice));
  }
  for (const store::Location& folder : {path, path / "checkpoints"}) {
    if (!source->stat(folder).is_folder) continue;
    Selection selection{.store = source, .is_folder = true};
    for (const store::Entry& entry : store::list_checkpoints(*source, folder)) {
      selection.checkpoints.emplace_back(entry.path);
    }
    if (!selection.checkpoints.empty()) return selection;
  }
  // A checkpoint that has lost its manifest is damaged, and not a wrong path.
  const bool is_checkpoint = source->stat(path / store::kManifestName).exists ||
                             source->stat(path / "rank-00000.safetensors").exists ||
                             store::parse_checkpoint_name({}, status.real_name).has_value();
  if (!is_checkpoint) throw UsageError(concat(path.string(), " has no checkpoint", advice));
  return {.store = source, .checkpoints = {path}};
}

Selection select_best(const Selection& selection, const std::string& best) {
  if (best != "saved" && best != "lowest" && best != "highest")
    throw UsageError(concat("--best can be lowest or highest, not ", quote(best)));
  if (!selection.is_folder) {
    throw UsageError(concat(selection.checkpoints.front().string(),
                            " is one checkpoint; for --best, give the folder that holds them"));
  }
  std::optional<bool> higher_is_better;
  if (best != "saved") higher_is_better = best == "highest";
  for (const store::Location& path : selection.checkpoints) {
    try {
      const json::Value state = store::Checkpoint(selection.store, path).manifest().state;
      if (!higher_is_better && state.contains(store::kHigherIsBetterKey))
        higher_is_better = state.at(store::kHigherIsBetterKey).get<bool>();
    } catch (const store::DamagedError& error) {
      std::cerr << "xlaunch: passed over a damaged checkpoint: " << error.what() << '\n';
    }
  }
  const store::Location folder = selection.checkpoints.front().parent_path();
  const auto entry =
      store::best_checkpoint(selection.store, folder, higher_is_better.value_or(false));
  if (!entry) {
    throw UsageError(
        concat("no checkpoint in ", folder.string(),
               " has a metric; save them with checkpoints.save(metric), or leave out --best"));
  }
  if (!higher_is_better) {
    throw UsageError(
        concat("the checkpoints in ", folder.string(),
               " do not say which metric is better; give --best=lowest or --best=highest"));
  }
  return {.store = selection.store, .checkpoints = {entry->path}};
}

}  // namespace xlaunch
