#pragma once

#include <map>

#include "lib/checkpoint/safetensors.h"

namespace xlaunch::detail {

/// A safetensors file, an index of shards, or a folder with either. It opens and checks every file
/// at once.
class WeightsReader {
 public:
  explicit WeightsReader(const std::filesystem::path& given);

  /// The file or the index that was chosen.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, store::TensorInfo>& tensors() const { return tensors_; }
  [[nodiscard]] const store::Aliases& aliases() const { return aliases_; }
  /// The whole tensor.
  void read(const std::string& name, void* out) const;

 private:
  void open_shards(const store::InputFile& index);
  void add(const std::string& name, const store::SafetensorsReader& file);

  std::filesystem::path path_;
  std::map<std::string, store::SafetensorsReader> files_;
  std::map<std::string, const store::SafetensorsReader*> holders_;
  std::map<std::string, store::TensorInfo> tensors_;
  store::Aliases aliases_;
};

}  // namespace xlaunch::detail
