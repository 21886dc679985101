#include "lib/checkpoint/safetensors.h"

#include <algorithm>
#include <bit>

#include "lib/base/crc32c.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/checkpoint/json_fields.h"

namespace xlaunch::store {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // as in Python's safetensors
constexpr const char* kMetadataKey = "__metadata__";

std::string header_over_limit(std::uint64_t bytes) {
  return concat("a header of ", bytes, " bytes is over the limit of ", kMaxHeaderBytes);
}

std::map<std::string, std::string> read_metadata(const json::Value& metadata) {
  std::map<std::string, std::string> texts;
  if (metadata.is_null()) return texts;
  for (const auto& [key, value] : fields::as_object(metadata, kMetadataKey)) {
    texts[key] = fields::as_string(value, "a metadata value");
  }
  return texts;
}

}  // namespace

SafetensorsWriter::SafetensorsWriter(Store& store, const Location& path, const Tensors& tensors,
                                     const Aliases& aliases)
    : file_(store.write(path)), written_{path.filename()} {
  json::Value entries;
  for (const auto& [alias, name] : aliases) entries[kMetadataKey][alias] = name;
  entries[kMetadataKey]["format"] = "pt";
  for (const auto& tensor : tensors) {
    const std::string& name = tensor.first;
    const TensorInfo& info = tensor.second;
    fields::with_tensor_context(name, [&] {
      info.check();
      if (entries.contains(name)) throw std::invalid_argument("the name is taken; rename it");
    });
    const std::uint64_t start = missing_bytes_;
    missing_bytes_ += info.bytes();
    json::Value& entry = entries[name];
    entry["dtype"] = info.type;
    entry["shape"] = info.shape;
    entry["data_offsets"] = json::Array{start, missing_bytes_};
  }
  std::string header = json::write(entries);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t header_bytes = header.size();
  if (header_bytes > kMaxHeaderBytes) {
    throw std::invalid_argument(path.string() + ": " + header_over_limit(header_bytes));
  }
  write(&header_bytes, sizeof header_bytes);
  write(header.data(), header.size());
}

void SafetensorsWriter::write(const void* data, std::size_t bytes) {
  file_->write(data, bytes);
  written_.bytes += bytes;
  written_.crc32c = crc32c(data, bytes, written_.crc32c);
}

void SafetensorsWriter::append(const void* data, std::size_t bytes) {
  if (bytes > missing_bytes_) {
    throw std::logic_error(concat(written_.name, " was given ", bytes - missing_bytes_,
                                  " bytes more than its tensors hold"));
  }
  write(data, bytes);
  missing_bytes_ -= bytes;
}

FileInfo SafetensorsWriter::commit() {
  if (missing_bytes_ > 0) {
    throw std::logic_error(concat(written_.name, " still lacks ", missing_bytes_, " bytes"));
  }
  file_->commit();
  return written_;
}

SafetensorsIndex::SafetensorsIndex(const InputFile& file) {
  std::uint64_t header_bytes = 0;
  file.read(0, sizeof header_bytes, &header_bytes);
  if (header_bytes > kMaxHeaderBytes) {
    file.damaged(header_over_limit(header_bytes) + "; is it a safetensors file?");
  }
  const std::uint64_t data_start = sizeof header_bytes + header_bytes;
  if (data_start > file.bytes()) file.damaged("it ends within its header");
  std::string header(header_bytes, '\0');
  file.read(sizeof header_bytes, header_bytes, header.data());
  try {
    parse(header, data_start, file.bytes());
  } catch (const std::invalid_argument& error) {
    file.damaged(error.what());
  }
}

void SafetensorsIndex::parse(std::string_view header, std::uint64_t data_start,
                             std::uint64_t file_bytes) {
  const json::Value entries = json::parse(header);
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const auto& item : fields::as_object(entries, "its header")) {
    const std::string& name = item.first;
    const json::Value& entry = item.second;
    if (name == kMetadataKey) {
      aliases_ = read_metadata(entry);
      continue;
    }
    fields::with_tensor_context(name, [&] {
      TensorInfo info = fields::as_tensor_info(entry);
      const auto ends = fields::as_counts(json::member(entry, "data_offsets"), "data_offsets");
      if (ends.size() != 2 || ends[1] - ends[0] != info.bytes()) {
        throw std::invalid_argument(concat("its offsets do not span its ", info.bytes(), " bytes"));
      }
      ranges.emplace_back(ends[0], ends[1]);
      offsets_.emplace(name, data_start + ends[0]);
      tensors_.emplace(name, std::move(info));
    });
  }
  std::erase_if(aliases_, [this](const auto& entry) {
    return entry.first == "format" || tensors_.contains(entry.first) ||
           !tensors_.contains(entry.second);
  });
  std::ranges::sort(ranges);
  std::int64_t covered = 0;
  for (const auto& [start, end] : ranges) {
    if (start != covered) {
      throw std::invalid_argument(concat("its tensors overlap or leave a gap at offset ", covered));
    }
    covered = end;
  }
  if (data_start + covered != file_bytes) {
    throw std::invalid_argument(
        concat("it has ", file_bytes, " bytes, but its header says ", data_start + covered));
  }
}

void SafetensorsIndex::read(const InputFile& file, const std::string& name, std::int64_t start,
                            std::int64_t count, void* out) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) file.damaged("it has no " + tensor_label(name));
  const TensorInfo& info = found->second;
  if (!info.has_whole_byte_elements()) {
    file.damaged(concat(tensor_label(name), " has the packed type ", info.type,
                        ", which cannot be loaded; save it in a wider type"));
  }
  if (start < 0 || count < 0 || count > info.elements() - start) {
    file.damaged(concat(tensor_label(name), " has ", info.elements(), " elements, not ", count,
                        " from ", start, " on"));
  }
  const std::int64_t width = info.element_bytes();
  file.read(offsets_.at(name) + start * width, count * width, out);
}

}  // namespace xlaunch::store
