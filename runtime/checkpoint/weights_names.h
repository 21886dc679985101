#pragma once

#include <filesystem>
#include <optional>
#include <string>

// What Hugging Face calls the files of a model.
namespace xlaunch::detail {

inline constexpr const char* kWeightsName = "model.safetensors";
inline constexpr const char* kIndexSuffix = ".index.json";

inline std::filesystem::path index_of(const std::filesystem::path& file) {
  return file.native() + kIndexSuffix;
}

/// "model-00001-of-00003.safetensors" for "model.safetensors", counting from 1.
std::string shard_name(const std::filesystem::path& whole, std::size_t number, std::size_t count);
/// The reverse: the name that this is a shard of, if it is one.
std::optional<std::string> whole_name(const std::filesystem::path& shard);

}  // namespace xlaunch::detail
