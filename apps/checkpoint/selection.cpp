#include "apps/checkpoint/selection.h"

#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/local_path.h"
#include "lib/base/text.h"
#include "lib/checkpoint/checkpoint_writer.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

/// Also one that has lost its manifest: that is damage, not a wrong path.
bool is_checkpoint(const fs::path& path) {
  if (fs::exists(path / store::kManifestName) || fs::exists(path / "rank-00000.safetensors")) {
    return true;
  }
  const fs::path real = fs::canonical(path);
  return std::ranges::count(store::list_checkpoints(real.parent_path()), real,
                            &store::Listed::path) > 0;
}

}  // namespace

Selection select_checkpoints(const fs::path& path) {
  require_local_path(path);
  const char* advice = "; give a checkpoint (such as step-000000040) or the folder that holds it";
  if (!fs::is_directory(path)) {
    throw UsageError(
        concat(path.string(), fs::exists(path) ? " is not a folder" : " does not exist", advice));
  }
  for (const fs::path& folder : {path, path / "checkpoints"}) {
    if (!fs::is_directory(folder)) continue;
    Selection selection{.is_folder = true};
    for (const store::Listed& listed : store::list_checkpoints(folder)) {
      selection.checkpoints.push_back(listed.path);
    }
    if (!selection.checkpoints.empty()) return selection;
  }
  if (!is_checkpoint(path)) throw UsageError(concat(path.string(), " has no checkpoint", advice));
  return {.checkpoints = {path}};
}

}  // namespace xlaunch
