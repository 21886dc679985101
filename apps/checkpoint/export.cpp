#include "apps/checkpoint/selection.h"

#include <algorithm>
#include <cstring>
#include <iostream>
#include <set>

#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/checkpoint.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

using store::Checkpoint;
using store::SafetensorsWriter;

constexpr std::int64_t kChunkElements = 1 << 18;

void check_output(const Selection& selection, const fs::path& output) {
  require_local_path(output);
  if (!output.has_filename() || (fs::exists(output) && !fs::is_regular_file(output))) {
    throw UsageError(concat("cannot export to ", quote(output.string()),
                            "; name a regular file, such as model.safetensors"));
  }
  const fs::path folder = behind_links(output).parent_path();
  for (const fs::path& checkpoint : selection.checkpoints) {
    if (std::error_code missing; fs::equivalent(folder, checkpoint, missing)) {
      throw UsageError(concat(output.string(), " is inside a checkpoint, whose files are replaced ",
                              "and removed together; export to another folder"));
    }
  }
}

Checkpoint newest_whole(const Selection& selection) {
  for (const fs::path& path : selection.checkpoints) {
    try {
      Checkpoint checkpoint(selection.store, path);
      checkpoint.verify_sizes();
      for (const store::FileInfo& file : checkpoint.manifest().files) checkpoint.verify(file);
      return checkpoint;
    } catch (const store::DamagedError& error) {
      if (!selection.is_folder) throw;
      std::cerr << "xlaunch: passed over a damaged checkpoint: " << error.what() << '\n';
    }
  }
  throw store::DamagedError("no checkpoint is whole, so nothing was written; restore one");
}

/// The model's own names for its tensors and aliases.
std::set<std::string> names_in_model(const Checkpoint& checkpoint, const std::string& prefix) {
  std::set<std::string> names;
  std::set<std::int64_t> models;
  const auto note = [&](const std::string& name) {
    constexpr std::string_view kWord = "model";
    if (name.starts_with(prefix)) names.insert(name.substr(prefix.size()));
    const std::size_t slash = name.find('/');
    if (!name.starts_with(kWord) || slash == std::string::npos) return;
    const auto model = parse_integer(name.substr(kWord.size(), slash - kWord.size()));
    if (model) models.insert(*model);
  };
  for (const auto& tensor : checkpoint.manifest().tensors) note(tensor.first);
  for (const auto& alias : checkpoint.manifest().aliases) note(alias.first);
  if (names.empty()) {
    throw UsageError(concat(
        checkpoint.path().string(), " has no tensors under ", prefix, "; ",
        models.empty() ? "it was saved without a model" : "--model can be " + join(models, ", ")));
  }
  return names;
}

/// Without the buffers that are not persistent.
SafetensorsWriter::Tensors tensors_of(const Checkpoint& checkpoint, const std::string& prefix) {
  const store::Manifest& manifest = checkpoint.manifest();
  std::set<std::string> names = names_in_model(checkpoint, prefix);
  if (manifest.state.contains(store::kNonPersistentKey)) {
    for (const auto& name :
         manifest.state.at(store::kNonPersistentKey).get<std::vector<std::string>>()) {
      if (name.starts_with(prefix)) names.erase(name.substr(prefix.size()));
    }
  }
  SafetensorsWriter::Tensors tensors;
  for (const std::string& name : names)
    tensors.emplace_back(name, checkpoint.tensor(prefix + name).info);
  return tensors;
}

void copy_row_major(const Checkpoint& checkpoint, const std::string& name,
                    SafetensorsWriter& writer) {
  const store::TensorInfo& info = checkpoint.tensor(name).info;
  const std::int64_t elements = info.elements();
  std::vector<char> chunk(std::min(elements, kChunkElements) * info.element_bytes());
  for (std::int64_t start = 0; start < elements; start += kChunkElements) {
    const std::int64_t count = std::min(elements - start, kChunkElements);
    checkpoint.read(name, start, count, chunk.data());
    writer.append(chunk.data(), count * info.element_bytes());
  }
}

void copy_strided(const Checkpoint& checkpoint, const std::string& name,
                  SafetensorsWriter& writer) {
  const store::StoredTensor& tensor = checkpoint.tensor(name);
  const std::vector<std::int64_t>& shape = tensor.info.shape;
  const std::int64_t elements = tensor.info.elements();
  const std::int64_t width = tensor.info.element_bytes();
  std::vector<char> stored(elements * width);
  checkpoint.read(name, 0, elements, stored.data());

  std::vector<std::int64_t> index(shape.size());
  std::int64_t offset = 0;
  const auto advance = [&] {
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) {
        offset += tensor.strides[axis];
        return;
      }
      offset -= (shape[axis] - 1) * tensor.strides[axis];
      index[axis] = 0;
    }
  };
  std::vector<char> chunk(std::min(elements, kChunkElements) * width);
  for (std::int64_t start = 0; start < elements; start += kChunkElements) {
    const std::int64_t count = std::min(elements - start, kChunkElements);
    for (std::int64_t at = 0; at < count; ++at, advance()) {
      std::memcpy(&chunk[at * width], &stored[offset * width], width);
    }
    writer.append(chunk.data(), count * width);
  }
}

}  // namespace

void export_model(const Selection& selection, int model, const std::string& best,
                  const fs::path& output) {
  check_output(selection, output);
  const Checkpoint checkpoint =
      newest_whole(best.empty() ? selection : select_best(selection, best));
  const std::string prefix = concat("model", model, '/');
  const auto tensors = tensors_of(checkpoint, prefix);
  const bool existed = fs::exists(output);
  SafetensorsWriter writer(output, tensors);
  for (const auto& tensor : tensors) {
    const std::string name = prefix + tensor.first;
    const bool is_row_major = checkpoint.tensor(name).strides.empty();
    (is_row_major ? copy_row_major : copy_strided)(checkpoint, name, writer);
  }
  writer.commit();
  std::cout << (existed ? "Replaced " : "Wrote ") << output.string() << " with model " << model
            << " of " << checkpoint.path().string() << ".\n";
}

}  // namespace xlaunch
