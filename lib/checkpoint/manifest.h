#pragma once

#include <optional>

#include "lib/base/json.h"
#include "lib/checkpoint/safetensors.h"

namespace xlaunch::store {

inline constexpr int kCheckpointVersion = 1;
inline constexpr const char* kManifestName = "manifest.json";
/// Members of a manifest's `state` that an export reads. Earlier releases wrote neither.
inline constexpr const char* kHigherIsBetterKey = "higher_is_better";
inline constexpr const char* kNonPersistentKey = "non_persistent";
inline constexpr std::uint64_t kMaxManifestBytes = 256U << 20U;

/// A run of a tensor's elements, stored flat under the tensor's name in one file.
struct Piece {
  std::string file;
  std::int64_t start = 0;
  std::int64_t count = 0;
};

struct StoredTensor {
  TensorInfo info;
  /// The dense layout in which the pieces count their elements; empty for row-major.
  std::vector<std::int64_t> strides;
  /// In any order. Together they cover every element once.
  std::vector<Piece> pieces;
};

struct Manifest {
  std::int64_t step = 0;
  int world_size = 1;
  std::optional<double> metric;
  std::vector<FileInfo> files;
  /// A model's are called "model0/NAME", "model1/NAME" and so on.
  std::map<std::string, StoredTensor> tensors;
  /// Further names of tied tensors, and the name that each is stored under.
  std::map<std::string, std::string> aliases;
  /// All else that the runtime keeps.
  json::Value state = json::Object();

  /// With the format's version, and a checksum of its own.
  [[nodiscard]] std::string to_text() const;
  /// Throws DamagedError; or UsageError for a later version. The message starts with `origin`.
  static Manifest parse(std::string_view text, const std::string& origin);
};

}  // namespace xlaunch::store
