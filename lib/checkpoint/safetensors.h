#pragma once

#include <map>

#include "lib/checkpoint/store.h"
#include "lib/checkpoint/tensor_info.h"

namespace xlaunch::store {

struct FileInfo {
  std::string name;  // within its folder
  std::uint64_t bytes = 0;
  std::uint32_t crc32c = 0;
};

/// Further names of tied tensors, each with the name that it is stored under. A file has them in
/// its metadata, where Python's `save_model` puts them.
using Aliases = std::map<std::string, std::string>;

/// Writes a safetensors file atomically and durably. The same tensors give the same bytes.
class SafetensorsWriter {
 public:
  using Tensors = std::vector<std::pair<std::string, TensorInfo>>;

  SafetensorsWriter(Store& store, const Location& path, const Tensors& tensors,
                    const Aliases& aliases = {});
  SafetensorsWriter(const Location& path, const Tensors& tensors, const Aliases& aliases = {})
      : SafetensorsWriter(*open_local_store(path), path, tensors, aliases) {}

  /// The tensors' bytes, in the order given to the constructor, in any number of calls.
  void append(const void* data, std::size_t bytes);
  FileInfo commit();

 private:
  void write(const void* data, std::size_t bytes);

  std::unique_ptr<OutputFile> file_;
  FileInfo written_;
  std::uint64_t missing_bytes_ = 0;
};

/// Where a safetensors file's tensors lie. It keeps no file open. Throws DamagedError.
class SafetensorsIndex {
 public:
  explicit SafetensorsIndex(const InputFile& file);

  [[nodiscard]] const std::map<std::string, TensorInfo>& tensors() const { return tensors_; }
  [[nodiscard]] const Aliases& aliases() const { return aliases_; }
  void read(const InputFile& file, const std::string& name, std::int64_t start, std::int64_t count,
            void* out) const;

 private:
  void parse(std::string_view header, std::uint64_t data_start, std::uint64_t file_bytes);

  std::map<std::string, TensorInfo> tensors_;
  std::map<std::string, std::uint64_t> offsets_;
  Aliases aliases_;
};

/// Checks every offset and size when it opens the file. Throws DamagedError.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const Location& path)
      : file_(open_local_store(path)->read(path)), index_(*file_) {}

  [[nodiscard]] const std::map<std::string, TensorInfo>& tensors() const {
    return index_.tensors();
  }
  [[nodiscard]] const Aliases& aliases() const { return index_.aliases(); }
  /// `count` elements from element `start` on.
  void read(const std::string& name, std::int64_t start, std::int64_t count, void* out) const {
    index_.read(*file_, name, start, count, out);
  }

 private:
  std::unique_ptr<InputFile> file_;
  SafetensorsIndex index_;
};

}  // namespace xlaunch::store
