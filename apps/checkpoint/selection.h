#pragma once

#include "lib/checkpoint/store.h"

namespace xlaunch {

/// The checkpoints that a path on the command line stands for.
struct Selection {
  std::shared_ptr<const store::Store> store;
  std::vector<store::Location> checkpoints;  // newest first; never empty
  bool is_folder = false;                    // or else the path named one checkpoint
};

/// Throws UsageError if there is none.
Selection select_checkpoints(const store::Location& path, const store::StoreOptions& options);

/// The one with the best metric. `best` is "lowest", "highest", or "saved" for what the program
/// took to be better. Throws UsageError if there is none.
Selection select_best(const Selection& selection, const std::string& best);

/// Writes one model as a safetensors file: of the newest whole checkpoint if `best` is empty.
void export_model(const Selection& selection, int model, const std::string& best,
                  const std::filesystem::path& output);

/// Reads manifests and file sizes only.
void print_info(const Selection& selection);

/// Reads every byte, and returns whether all is whole.
bool print_verdicts(const Selection& selection);

}  // namespace xlaunch
