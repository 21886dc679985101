#include "runtime/checkpoint/weights_writer.h"

#include <iomanip>
#include <random>

#include "lib/base/atomic_file.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "runtime/checkpoint/weights_names.h"

namespace xlaunch::detail {
namespace {

namespace fs = std::filesystem;

// A staging name is this, a random tag, and the published name. It is hidden from a `*`, and ends
// as transformers requires of a shard.
constexpr std::string_view kStagingPrefix = ".xlaunch-shard-";
constexpr int kTagDigits = 8;

fs::path single_file(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  return !whole.has_filename() || fs::is_directory(whole) ? path / kWeightsName : path;
}

fs::path folder_of(const fs::path& file) { return fs::absolute(file).parent_path(); }

void move_into_place(const fs::path& written, const fs::path& name) {
  if (written == name) return;
  fs::rename(written, name);
  sync_folder(folder_of(name));
}

/// A hard link, or a copy on a file system that has none.
void give_second_name(const fs::path& file, const fs::path& name) {
  std::error_code refused;
  fs::create_hard_link(file, name, refused);
  if (!refused) return;
  const auto source = store::open_store(file)->read(file);
  AtomicFile copy(name);
  std::vector<char> chunk(std::size_t{1} << 22U);
  for (std::uint64_t done = 0; done < source->bytes(); done += chunk.size()) {
    const std::size_t bytes = std::min<std::uint64_t>(chunk.size(), source->bytes() - done);
    source->read(done, bytes, chunk.data());
    copy.write(chunk.data(), bytes);
  }
  copy.commit();
}

}  // namespace

WeightsWriter::WeightsWriter(const fs::path& path, const store::SafetensorsWriter::Tensors& tensors,
                             const store::Aliases& aliases, std::int64_t max_shard_bytes)
    : file_(single_file(path)),
      replaces_save_(file_ != path || max_shard_bytes > 0),
      tag_(concat(std::hex, std::setfill('0'), std::setw(kTagDigits), std::random_device()())),
      shards_(1) {
  std::map<std::string, std::size_t> shard_of;
  std::int64_t filled = 0;
  for (const auto& [name, info] : tensors) {
    if (max_shard_bytes > 0 && filled > 0 && info.bytes() > max_shard_bytes - filled) {
      shards_.emplace_back();
      filled = 0;
    }
    shards_.back().tensors.emplace_back(name, info);
    shard_of[name] = shards_.size() - 1;
    filled += info.bytes();
  }
  for (const auto& [alias, name] : aliases) shards_[shard_of.at(name)].aliases[alias] = name;
  if (shards_.size() == 1) {
    shards_[0].staged = replaces_save_ ? avoiding_link(file_) : file_;
  } else {
    for (std::size_t index = 0; index < shards_.size(); ++index) {
      shards_[index].published = file_.parent_path() / shard_name(file_, index + 1, shards_.size());
      shards_[index].staged = staging_name(shards_[index].published);
    }
  }
  open_next();
}

WeightsWriter::~WeightsWriter() {
  if (may_be_indexed_ || shards_[0].staged == file_) return;
  std::error_code ignored;  // the next save removes what is left
  for (const Shard& shard : shards_) fs::remove(shard.staged, ignored);
}

fs::path WeightsWriter::staging_name(const fs::path& name) const {
  return name.parent_path() / concat(kStagingPrefix, tag_, '-', name.filename().string());
}

fs::path WeightsWriter::avoiding_link(const fs::path& name) const {
  return fs::is_symlink(name) ? staging_name(name) : name;
}

bool WeightsWriter::would_replace() const {
  return fs::exists(file_) || (replaces_save_ && fs::exists(index_of(file_)));
}

void WeightsWriter::open_next() {
  if (writer_) writer_->commit();
  const Shard& shard = shards_.at(opened_++);
  writer_ = std::make_unique<store::SafetensorsWriter>(shard.staged, shard.tensors, shard.aliases);
  tensors_left_ = shard.tensors.size();
}

void WeightsWriter::append(const void* data, std::size_t bytes) {
  if (tensors_left_ == 0) open_next();
  writer_->append(data, bytes);
  --tensors_left_;
}

void WeightsWriter::commit() {
  writer_->commit();
  if (!replaces_save_) return;
  if (shards_.size() > 1) {
    publish_shards();
  } else {
    move_into_place(shards_[0].staged, file_);
    if (fs::remove(index_of(file_))) sync_folder(folder_of(file_));
    remove_shards(false);
  }
  remove_shards(true);
}

// The older save's shards may have the same names, and no call replaces several files at once. So
// the index first points to the staging names, and moves on once the published ones are ready.
void WeightsWriter::publish_shards() {
  may_be_indexed_ = true;
  write_index(&Shard::staged);
  fs::remove(file_);
  remove_shards(false);
  for (const Shard& shard : shards_) give_second_name(shard.staged, shard.published);
  sync_folder(folder_of(file_));
  write_index(&Shard::published);
}

void WeightsWriter::write_index(fs::path Shard::* name) const {
  json::Value index;
  std::int64_t total = 0;
  for (const Shard& shard : shards_) {
    for (const auto& [tensor, info] : shard.tensors) {
      index["weight_map"][tensor] = (shard.*name).filename().string();
      total += info.bytes();
    }
  }
  index["metadata"]["total_size"] = total;
  const fs::path written = avoiding_link(index_of(file_));
  replace_file(written, json::write(index) + '\n');
  move_into_place(written, index_of(file_));
}

void WeightsWriter::remove_shards(bool staged) const {
  const std::vector<fs::path> paths(fs::directory_iterator(folder_of(file_)), {});
  for (const fs::path& path : paths) {
    std::string name = path.filename();
    if (name.starts_with(kStagingPrefix) != staged) continue;
    if (staged) name.erase(0, kStagingPrefix.size() + kTagDigits + 1);
    const fs::path whole = file_.filename();
    if (whole_name(name) == whole || (staged && (name == whole || name == index_of(whole))))
      fs::remove(path);
  }
}

}  // namespace xlaunch::detail
