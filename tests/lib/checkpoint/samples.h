#pragma once

#include <array>
#include <fstream>
#include <iomanip>
#include <sstream>

#include "lib/base/crc32c.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/checkpoint/checkpoint_writer.h"
#include "tests/unit/scratch_folder.h"

namespace xlaunch::store {

inline constexpr std::array<float, 6> kSampleValues = {1, 2, 3, 4, 5, 6};

inline std::string read_bytes(const std::filesystem::path& path) {
  return concat(std::ifstream(path).rdbuf());
}

/// Writes two shards, which share a tied tensor unevenly, and returns their manifest.
inline Manifest write_sample(Store& store, const Location& folder, std::int64_t step) {
  Manifest manifest{.step = step, .world_size = 2};
  const std::vector<Piece> pieces = {{"rank-00001.safetensors", 4, 2},
                                     {"rank-00000.safetensors", 0, 4}};
  for (const Piece& piece : pieces) {
    SafetensorsWriter writer(store, folder / piece.file, {{"model0/w", {"F32", {piece.count}}}});
    writer.append(&kSampleValues.at(piece.start), piece.count * sizeof(float));
    manifest.files.push_back(writer.commit());
  }
  manifest.tensors["model0/w"] = {{"F32", {2, 3}}, {1, 2}, pieces};
  manifest.tensors["model0/empty"] = {{"I64", {0, 3}}};
  manifest.aliases["model0/tied"] = "model0/w";
  manifest.state = json::parse(R"({"rate": 0.001, "order": [3, 1], "$name": "x"})");
  return manifest;
}

inline Manifest write_sample(const Location& folder, std::int64_t step = 1) {
  return write_sample(*open_store(folder), folder, step);
}

/// A manifest's text with the checksum made right again.
inline std::string resealed(const std::string& text) {
  const std::string rest = text.substr(text.find('\n') + 1);
  return concat(R"({"crc32c":")", std::hex, std::setfill('0'), std::setw(8),
                crc32c(rest.data(), rest.size()), "\",\n", rest);
}

inline std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

inline void verify_all(const Checkpoint& checkpoint) {
  for (const FileInfo& file : checkpoint.manifest().files) checkpoint.verify(file);
}

}  // namespace xlaunch::store
