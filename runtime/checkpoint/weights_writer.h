#pragma once

#include <memory>

#include "lib/checkpoint/safetensors.h"

namespace xlaunch::detail {

/// Writes a safetensors file, or shards with an index. Given a folder or a limit, it replaces an
/// older save of either form, links included; given only a file, it touches no other.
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

  [[nodiscard]] std::filesystem::path staging_name(const std::filesystem::path& name) const;
  /// Where to write, so that a link is replaced and another model's file behind it is not.
  [[nodiscard]] std::filesystem::path avoiding_link(const std::filesystem::path& name) const;
  void open_next();
  void publish_shards();
  void write_index(std::filesystem::path Shard::* name) const;
  /// Removes what any save of this name has staged, or else its published shards.
  void remove_shards(bool staged) const;

  std::filesystem::path file_;
  bool replaces_save_;
  std::string tag_;
  std::vector<Shard> shards_;
  std::unique_ptr<store::SafetensorsWriter> writer_;
  std::size_t opened_ = 0;
  std::size_t tensors_left_ = 0;  // in the open shard
  bool may_be_indexed_ = false;
};

}  // namespace xlaunch::detail
