#pragma once

#include <memory>

#include "lib/checkpoint/safetensors.h"

namespace xlaunch::detail {

/// Writes a safetensors file, or shards with an index, in place of an older save of either form.
/// Whenever the writer dies, the file and the index each give one whole save or are absent.
class WeightsWriter {
 public:
  /// `path` is the single file, or its folder. `max_shard_bytes` is 0 for no limit.
  WeightsWriter(const std::filesystem::path& path, const store::SafetensorsWriter::Tensors& tensors,
                const store::Aliases& aliases, std::int64_t max_shard_bytes);
  WeightsWriter(const WeightsWriter&) = delete;
  WeightsWriter& operator=(const WeightsWriter&) = delete;
  ~WeightsWriter();

  [[nodiscard]] bool would_replace() const;
  /// One call for each tensor, in their order.
  void append(const void* data, std::size_t bytes);
  /// Until then, the older save is left alone.
  void commit();

 private:
  struct Shard {
    store::SafetensorsWriter::Tensors tensors;
    store::Aliases aliases;
    std::filesystem::path staged;
    std::filesystem::path published;
  };

  void name_shards();
  void open_next();
  void publish_shards();
  void write_index(std::filesystem::path Shard::* name) const;
  /// Removes the file's shards, of any save, that have staging names or that have published ones.
  void remove_shards(bool staged) const;

  std::filesystem::path file_;
  std::vector<Shard> shards_;
  std::unique_ptr<store::SafetensorsWriter> writer_;
  std::size_t opened_ = 0;
  std::size_t tensors_left_ = 0;  // in the open shard
  bool may_be_indexed_ = false;
};

}  // namespace xlaunch::detail
