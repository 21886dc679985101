#include "apps/checkpoint/selection.h"

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/listing.h"
#include "lib/checkpoint/manifest.h"

namespace xlaunch {

Selection select_checkpoints(const store::Location& path) {
  const auto source = store::open_store(path);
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

}  // namespace xlaunch
