#include "lib/checkpoint/manifest.h"

#include <algorithm>
#include <set>
#include <utility>

#include "lib/base/crc32c.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/json_fields.h"
#include "lib/checkpoint/state_encoding.h"

namespace xlaunch::store {
namespace {

using namespace fields;
using FileNames = std::set<std::string>;

/// The first line of every version. It is compared as text, so that any flipped bit shows.
std::string checksum_line(std::string_view rest) {
  const std::uint32_t crc = __builtin_bswap32(crc32c(rest.data(), rest.size()));
  return R"({"crc32c":")" + to_hex({reinterpret_cast<const char*>(&crc), sizeof crc}) + "\",\n";
}

void check_checksum(std::string_view text) {
  const std::size_t length = checksum_line("").size();
  if (text.size() < length || !text.starts_with(checksum_line(text.substr(length)))) {
    throw std::invalid_argument("it does not match its checksum");
  }
}

json::Value tensor_json(const StoredTensor& tensor) {
  json::Value entry;
  entry["dtype"] = tensor.info.type;
  entry["shape"] = tensor.info.shape;
  if (!tensor.strides.empty()) entry["strides"] = tensor.strides;
  json::Value& pieces = entry["pieces"] = json::Array();
  for (const Piece& piece : tensor.pieces) {
    pieces.push_back(json::Array{piece.file, piece.start, piece.count});
  }
  return entry;
}

bool is_plain_name(const std::string& name) {
  const auto is_odd = [](unsigned char c) { return c == '/' || c == '\\' || c < ' '; };
  return !name.empty() && name[0] != '.' && name != kManifestName &&
         std::ranges::none_of(name, is_odd);
}

FileInfo parse_file(const json::Value& entry) {
  FileInfo file;
  file.name = as_string(json::member(entry, "name"), "a file's name");
  if (!is_plain_name(file.name)) {
    throw std::invalid_argument(quote(file.name) + " is not the name of a file in its folder");
  }
  file.bytes = as_count(json::member(entry, "bytes"), "a file's size");
  const std::int64_t crc = as_count(json::member(entry, "crc32c"), "a file's checksum");
  if (!std::in_range<std::uint32_t>(crc)) throw std::invalid_argument("a checksum is over 32 bits");
  file.crc32c = static_cast<std::uint32_t>(crc);
  return file;
}

void check_strides(const StoredTensor& tensor) {
  if (tensor.strides.empty()) return;
  const auto& shape = tensor.info.shape;
  if (tensor.strides.size() != shape.size()) {
    throw std::invalid_argument("its strides do not match its shape");
  }
  if (tensor.info.elements() == 0) return;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(tensor.strides[axis], shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t expected = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != expected) throw std::invalid_argument("its strides are not a dense layout");
    expected *= size;
  }
}

void check_pieces(const StoredTensor& tensor, const FileNames& files) {
  const std::int64_t elements = tensor.info.elements();
  std::set<std::string_view> used;
  std::int64_t covered = 0;
  for (const Piece& piece : tensor.pieces) {
    if (!files.contains(piece.file)) {
      throw std::invalid_argument(concat("its file ", quote(piece.file), " is not listed"));
    }
    if (!used.insert(piece.file).second) {
      throw std::invalid_argument("it has two pieces in " + quote(piece.file));
    }
    if (piece.start != covered || piece.count == 0 || piece.count > elements - covered) {
      throw std::invalid_argument(concat("its piece of ", piece.count, " from ", piece.start,
                                         " does not fit elements ", covered, " to ", elements));
    }
    covered += piece.count;
  }
  if (covered != elements) {
    throw std::invalid_argument(concat("its pieces hold ", covered, " of ", elements, " elements"));
  }
}

StoredTensor parse_tensor(const json::Value& entry, const FileNames& files) {
  StoredTensor tensor;
  tensor.info = as_tensor_info(entry);
  if (!tensor.info.has_whole_byte_elements()) throw std::invalid_argument("its type is packed");
  if (entry.contains("strides"))
    tensor.strides = as_counts(json::member(entry, "strides"), "strides");
  check_strides(tensor);
  for (const json::Value& item : as_array(json::member(entry, "pieces"), "pieces")) {
    const auto& parts = as_array(item, "a piece");
    if (parts.size() != 3) throw std::invalid_argument("a piece is not [file, start, count]");
    Piece& piece = tensor.pieces.emplace_back();
    piece.file = as_string(parts[0], "a piece's file");
    piece.start = as_count(parts[1], "a piece's start");
    piece.count = as_count(parts[2], "a piece's count");
  }
  std::ranges::sort(tensor.pieces, {}, &Piece::start);
  check_pieces(tensor, files);
  return tensor;
}

Manifest parse_members(const json::Value& root) {
  Manifest manifest;
  manifest.step = as_count(json::member(root, "step"), "step");
  const std::int64_t world_size = as_count(json::member(root, "world_size"), "world_size");
  if (world_size == 0 || !std::in_range<int>(world_size)) {
    throw std::invalid_argument(concat("world_size cannot be ", world_size));
  }
  manifest.world_size = static_cast<int>(world_size);
  if (const json::Value metric = decode_state(json::member(root, "metric")); !metric.is_null()) {
    if (!metric.is_number()) throw std::invalid_argument("metric is not a number");
    manifest.metric = metric.get<double>();
  }
  FileNames names;
  for (const json::Value& entry : as_array(json::member(root, "files"), "files")) {
    const std::string& name = manifest.files.emplace_back(parse_file(entry)).name;
    if (!names.insert(name).second) throw std::invalid_argument(quote(name) + " is listed twice");
  }
  for (const auto& entry : as_object(json::member(root, "tensors"), "tensors")) {
    StoredTensor& tensor = manifest.tensors[entry.first];
    with_tensor_context(entry.first, [&] { tensor = parse_tensor(entry.second, names); });
  }
  for (const auto& [alias, entry] : as_object(json::member(root, "aliases"), "aliases")) {
    const std::string& target = as_string(entry, "an alias");
    if (manifest.tensors.contains(alias) || !manifest.tensors.contains(target)) {
      throw std::invalid_argument(quote(alias) + " is not a further name of a stored tensor");
    }
    manifest.aliases.emplace(alias, target);
  }
  manifest.state = decode_state(json::member(root, "state"));
  return manifest;
}

}  // namespace

std::string Manifest::to_text() const {
  json::Value file_list = json::Array();
  for (const FileInfo& file : files) {
    file_list.push_back(
        json::Object{{"name", file.name}, {"bytes", file.bytes}, {"crc32c", file.crc32c}});
  }
  json::Value tensor_table = json::Object();
  for (const auto& [name, tensor] : tensors) tensor_table[name] = tensor_json(tensor);

  std::string rest = R"("version":)" + std::to_string(kCheckpointVersion);
  const auto add = [&rest](const std::string& key, const json::Value& value) {
    rest += ",\n\"" + key + "\":" + json::write(value);
  };
  add("step", step);
  add("world_size", world_size);
  add("metric", metric ? encode_state(*metric) : json::Value());
  add("files", file_list);
  add("tensors", tensor_table);
  add("aliases", aliases);
  add("state", encode_state(state));
  rest += "}\n";
  return checksum_line(rest) + rest;
}

Manifest Manifest::parse(std::string_view text, const std::string& origin) {
  try {
    if (text.size() > kMaxManifestBytes) {
      throw std::invalid_argument(concat("it is over the limit of ", kMaxManifestBytes, " bytes"));
    }
    // First, so that a damaged version is not taken for a later one.
    check_checksum(text);
    const json::Value root = json::parse(text);
    const std::int64_t version = as_count(json::member(root, "version"), "version");
    if (version == 0) throw std::invalid_argument("there is no version 0");
    if (version > kCheckpointVersion) {
      throw UsageError(concat(origin, ": its format is version ", version,
                              ", and this xlaunch reads up to version ", kCheckpointVersion,
                              "; use a newer xlaunch"));
    }
    return parse_members(root);
  } catch (const std::invalid_argument& error) {
    throw DamagedError(origin, error.what());
  }
}

}  // namespace xlaunch::store
