#pragma once

#include <set>

#include "lib/checkpoint/checkpoint.h"
#include "runtime/checkpoint/snapshot.h"

// With no shared folder, metrics.jsonl travels with the checkpoints. Each full MiB of it is a file
// beside them, named by its place and checksum, and each checkpoint holds the rest.
namespace xlaunch::detail {

class LogUploader {
 public:
  /// Adds the end of the log, and the list of its full parts.
  void add_to(Snapshot& snapshot, const store::InputFile& log);
  /// Then stores those of the parts that the folder lacks.
  void upload(const store::InputFile& log, store::Store& store, const store::Location& folder);

 private:
  std::vector<std::uint32_t> checksums_;
  std::set<std::string> stored_;
};

/// The log up to this checkpoint, if it holds one. A part that `local_log` has is not fetched.
/// Throws DamagedError.
std::optional<std::string> read_log_copy(const store::Checkpoint& checkpoint,
                                         const store::Store& store,
                                         const std::filesystem::path& local_log);

}  // namespace xlaunch::detail
