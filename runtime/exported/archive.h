#pragma once

#include <filesystem>

#include "lib/base/json.h"
#include "runtime/torch_compat/mapped_storage.h"

namespace caffe2::serialize {
class PyTorchStreamReader;
}

namespace xlaunch::detail::exported {

/// The records of a .pt2 file, which is a zip. Each is checked against its CRC when it is read.
/// Errors do not name the file.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& path);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive();

  /// The name of the one exported program in it.
  [[nodiscard]] std::string model_name() const;
  [[nodiscard]] json::Value read_json(const std::string& record) const;
  /// Mapped from the file, unless a zip tool has compressed or moved it.
  [[nodiscard]] c10::Storage read_storage(const std::string& record) const;
  /// How many storages the example inputs of the export had, or 0 if they were left out.
  [[nodiscard]] std::size_t example_storages() const;

 private:
  class File;
  [[nodiscard]] std::string read_text(const std::string& record) const;
  [[nodiscard]] std::size_t size_of(const std::string& record) const;

  std::shared_ptr<File> file_;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> zip_;
  std::optional<FileMapping> mapping_;
  mutable std::size_t bytes_read_ = 0;
};

}  // namespace xlaunch::detail::exported
