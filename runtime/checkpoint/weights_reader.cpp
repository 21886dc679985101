#include "runtime/checkpoint/weights_reader.h"

#include <algorithm>
#include <set>

#include "lib/base/atomic_file.h"
#include "lib/base/text.h"
#include "lib/checkpoint/manifest.h"
#include "runtime/checkpoint/weights_names.h"

namespace xlaunch::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_pickle(const fs::path& file) {
  throw std::invalid_argument(concat(
      file.string(),
      " is a pickle, as torch.save writes, and xlaunch loads only safetensors; convert it in "
      "Python, with save_pretrained or safetensors.torch.save_model"));
}

/// A single file comes before an index of its name, as in transformers. Saving relies on that.
fs::path choose_in_folder(const fs::path& folder) {
  for (const fs::path& usual : {folder / kWeightsName, index_of(folder / kWeightsName)}) {
    if (fs::exists(usual)) return usual;
  }
  std::set<std::string> wholes;
  std::set<fs::path> pickles;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (name.ends_with(kIndexSuffix)) name.resize(name.rfind(kIndexSuffix));
    if (name.ends_with(".safetensors") && !whole_name(name)) wholes.insert(name);
    const fs::path extension = entry.path().extension();
    if (extension == ".bin" || extension == ".pt" || extension == ".pth") pickles.insert(entry);
  }
  const auto is_ranks = [](const std::string& name) { return name.starts_with("rank-"); };
  if (fs::exists(folder / store::kManifestName) && std::ranges::all_of(wholes, is_ranks)) {
    throw std::invalid_argument(
        concat(folder.string(),
               " is a checkpoint; make a model's file of it with `xlaunch checkpoint export`"));
  }
  if (wholes.size() == 1) return folder / *wholes.begin();
  if (!wholes.empty()) {
    throw std::invalid_argument(concat(folder.string(), " has several sets of weights (",
                                       join(wholes, ", "), "); give the path of one"));
  }
  if (!pickles.empty()) refuse_pickle(*pickles.begin());
  throw std::invalid_argument(concat(folder.string(), " has no ", kWeightsName, " and no ",
                                     index_of(kWeightsName).string(),
                                     "; give the folder or the file that has the weights"));
}

fs::path choose_file(const fs::path& given) {
  require_local_path(given);
  std::error_code unknown;  // reading the file will report it
  const fs::path file = fs::is_directory(given, unknown) ? choose_in_folder(given) : given;
  return !fs::exists(file, unknown) && fs::exists(index_of(file), unknown) ? index_of(file) : file;
}

/// By its first bytes, as a safetensors file may have any name. Throws for what is neither.
bool is_index(const store::InputFile& file, const fs::path& path) {
  std::string start(std::min<std::uint64_t>(file.bytes(), 32), '\0');
  file.read(0, start.size(), start.data());
  // A safetensors header's length is far below 2^32, and no text has these zeros.
  if (start.size() > 8 && start.compare(4, 4, std::string(4, '\0')) == 0 && start[8] != '\0')
    return false;
  if (start.starts_with("PK\x03\x04") || start.starts_with('\x80')) refuse_pickle(path);
  if (start.starts_with("version https://git-lfs"))
    file.damaged("it is only a Git LFS pointer; fetch the weights with `git lfs pull`");
  return path.extension() == ".json";
}

std::map<std::string, std::string> read_weight_map(const store::InputFile& index) {
  if (index.bytes() > store::kMaxManifestBytes) index.damaged("it is too large to be an index");
  std::string text(index.bytes(), '\0');
  index.read(0, text.size(), text.data());
  try {
    return json::member(json::parse(text), "weight_map").get<std::map<std::string, std::string>>();
  } catch (const std::invalid_argument& error) {
    index.damaged(concat("it is not an index of shards: ", error.what()));
  }
}

}  // namespace

WeightsReader::WeightsReader(const fs::path& given) : path_(choose_file(given)) {
  const auto opened = store::open_store(path_)->read(path_);
  if (is_index(*opened, path_)) {
    open_shards(*opened);
  } else {
    const store::SafetensorsReader& file = files_.try_emplace("", path_).first->second;
    for (const auto& [name, info] : file.tensors()) add(name, file);
  }
  for (const auto& [shard, file] : files_) {
    for (const auto& [alias, name] : file.aliases()) {
      if (tensors_.contains(name) && !tensors_.contains(alias)) aliases_.emplace(alias, name);
    }
  }
}

void WeightsReader::open_shards(const store::InputFile& index) {
  for (const auto& [name, shard] : read_weight_map(index)) {
    // A link in the folder is followed, as Hugging Face's cache is made of them.
    if (shard.empty() || shard == "." || shard == ".." ||
        std::ranges::any_of(shard, [](char c) { return c == '/' || is_control(c); })) {
      index.damaged(concat("it puts ", quote(name), " in ", quote(shard),
                           ", but a shard must be a file in the index's own folder"));
    }
    const fs::path path = path_.parent_path() / shard;
    if (!files_.contains(shard) && is_index(*store::open_store(path)->read(path), path))
      index.damaged(concat("its shard ", quote(shard), " is not a safetensors file"));
    const store::SafetensorsReader& file = files_.try_emplace(shard, path).first->second;
    if (!file.tensors().contains(name)) {
      index.damaged(concat("it puts ", quote(name), " in ", quote(shard),
                           ", which lacks it; take the index and the shards from one save"));
    }
    add(name, file);
  }
}

void WeightsReader::add(const std::string& name, const store::SafetensorsReader& file) {
  holders_[name] = &file;
  tensors_[name] = file.tensors().at(name);
}

void WeightsReader::read(const std::string& name, void* out) const {
  holders_.at(name)->read(name, 0, tensors_.at(name).elements(), out);
}

}  // namespace xlaunch::detail
