#include "lib/checkpoint/checkpoint.h"

#include <algorithm>
#include <mutex>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

Manifest read_manifest(const Store& store, const Location& location) {
  const auto file = store.read(location);
  if (file->bytes() > kMaxManifestBytes) {
    file->damaged(concat("it is over the limit of ", kMaxManifestBytes, " bytes"));
  }
  std::string text(file->bytes(), '\0');
  file->read(0, text.size(), text.data());
  return Manifest::parse(text, location);
}

std::uint32_t checksum_of(const InputFile& file, std::uint64_t chunk_bytes) {
  std::vector<char> chunk(std::min(file.bytes(), chunk_bytes));
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0; offset < file.bytes(); offset += chunk_bytes) {
    const std::uint64_t count = std::min(file.bytes() - offset, chunk_bytes);
    file.read(offset, count, chunk.data());
    crc = crc32c(chunk.data(), count, crc);
  }
  return crc;
}

}  // namespace

/// It caches the shards' headers but keeps no file open, so the number of shards has no limit.
class Checkpoint::Contents {
 public:
  Contents(std::shared_ptr<const Store> source, Location location)
      : store(std::move(source)),
        folder(std::move(location)),
        manifest(read_manifest(*store, folder / kManifestName)) {
    for (const FileInfo& file : manifest.files) shards_[file.name].file = &file;
    for (const auto& [name, tensor] : manifest.tensors) {
      for (const Piece& piece : tensor.pieces) {
        shards_.at(piece.file).pieces.push_back({&name, &tensor.info, piece.count});
      }
    }
  }

  [[nodiscard]] std::unique_ptr<InputFile> open(const FileInfo& expected) const {
    auto file = store->read(folder / expected.name);
    if (file->bytes() != expected.bytes) {
      file->damaged(
          concat("it has ", file->bytes(), " bytes, but ", expected.bytes, " were saved"));
    }
    return file;
  }

  /// The file's header, checked against the manifest.
  const SafetensorsIndex& index(const std::string& name, const InputFile& file) {
    const auto found = shards_.find(name);
    if (found == shards_.end()) file.damaged("the manifest does not list it");
    Shard& shard = found->second;
    const std::scoped_lock lock(shard.mutex);
    if (shard.index) return *shard.index;
    SafetensorsIndex header(file);
    for (const Expected& piece : shard.pieces) {
      const auto held = header.tensors().find(*piece.name);
      if (held == header.tensors().end() || held->second.type != piece.info->type ||
          held->second.elements() != piece.count) {
        file.damaged(concat("it does not hold the ", piece.count, ' ', piece.info->type,
                            " elements of ", tensor_label(*piece.name), " that the manifest says"));
      }
    }
    return shard.index.emplace(std::move(header));
  }

  void read(const std::string& name, const Piece& piece, std::int64_t start, std::int64_t count,
            void* out) {
    const auto file = open(*shards_.at(piece.file).file);
    index(piece.file, *file).read(*file, name, start - piece.start, count, out);
  }

  [[nodiscard]] const std::string& stored_name(const std::string& name) const {
    if (const auto alias = manifest.aliases.find(name); alias != manifest.aliases.end()) {
      return alias->second;
    }
    const auto found = manifest.tensors.find(name);
    if (found == manifest.tensors.end()) {
      throw DamagedError(folder, "it has no " + tensor_label(name));
    }
    return found->first;
  }

  const std::shared_ptr<const Store> store;
  const Location folder;
  const Manifest manifest;

 private:
  struct Expected {
    const std::string* name;
    const TensorInfo* info;
    std::int64_t count;
  };
  struct Shard {
    const FileInfo* file = nullptr;
    std::vector<Expected> pieces;
    std::mutex mutex;
    std::optional<SafetensorsIndex> index;
  };

  std::map<std::string, Shard> shards_;
};

Checkpoint::Checkpoint(std::shared_ptr<const Store> store, Location folder)
    : contents_(std::make_shared<Contents>(std::move(store), std::move(folder))) {}

const Location& Checkpoint::path() const { return contents_->folder; }

const Manifest& Checkpoint::manifest() const { return contents_->manifest; }

const StoredTensor& Checkpoint::tensor(const std::string& name) const {
  return manifest().tensors.at(contents_->stored_name(name));
}

void Checkpoint::verify_sizes() const {
  for (const FileInfo& file : manifest().files) static_cast<void>(contents_->open(file));
}

void Checkpoint::verify(const FileInfo& file) const {
  const auto input = contents_->open(file);
  // Each read of an object costs a round trip.
  const std::uint64_t chunk_bytes = (is_url(path()) ? 32U : 1U) << 20U;
  if (checksum_of(*input, chunk_bytes) != file.crc32c)
    input->damaged("it does not match its checksum");
  contents_->index(file.name, *input);
}

void Checkpoint::read(const std::string& name, std::int64_t start, std::int64_t count,
                      void* out) const {
  const std::string& stored_name = contents_->stored_name(name);
  const StoredTensor& stored = tensor(stored_name);
  const std::int64_t elements = stored.info.elements();
  if (start < 0 || count < 0 || count > elements - start) {
    throw DamagedError(path(), concat(tensor_label(name), " has ", elements, " elements, not ",
                                      count, " from ", start, " on"));
  }
  // Manifest::parse has sorted the pieces.
  auto piece = std::ranges::partition_point(
      stored.pieces, [start](const Piece& each) { return each.start + each.count <= start; });
  for (auto* next = static_cast<char*>(out); count > 0; ++piece) {
    const std::int64_t taken = std::min(count, piece->start + piece->count - start);
    contents_->read(stored_name, *piece, start, taken, next);
    next += taken * stored.info.element_bytes();
    start += taken;
    count -= taken;
  }
}

}  // namespace xlaunch::store
