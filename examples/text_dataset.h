// Any text file, or folder of them, as a stock torch::data data set.
#pragma once

#include <torch/data/datasets/base.h>

#include <filesystem>
#include <fstream>
#include <set>

/// A folder's files are joined in order of name. Hidden and binary ones are passed over.
inline std::string read_text(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot read " + path.string());
    return {std::istreambuf_iterator<char>(file), {}};
  }
  std::string text;
  for (const auto& entry :
       std::set<std::filesystem::directory_entry>(std::filesystem::directory_iterator(path), {})) {
    const bool is_plain = entry.is_regular_file() || (entry.is_directory() && !entry.is_symlink());
    if (!is_plain || entry.path().filename().string().starts_with('.')) continue;
    const std::string part = read_text(entry.path());
    if (part.find('\0') == std::string::npos) text += part;
  }
  return text;
}

/// Every run of `context` bytes, with the same run one byte on as its target.
class TextDataset : public torch::data::datasets::Dataset<TextDataset> {
 public:
  TextDataset(std::string text, std::int64_t context)
      : bytes_(torch::from_blob(text.data(), {std::ssize(text)}, torch::kByte).clone()),
        context_(context) {
    if (std::ssize(text) <= context) {
      throw std::runtime_error("the text has " + std::to_string(text.size()) +
                               " bytes; give --data more, or a --context below that");
    }
  }

  torch::data::Example<> get(std::size_t index) override {
    const auto run =
        bytes_.narrow(0, static_cast<std::int64_t>(index), context_ + 1).to(torch::kLong);
    return {run.slice(0, 0, -1), run.slice(0, 1)};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override {
    return bytes_.numel() - context_;
  }

 private:
  torch::Tensor bytes_;
  std::int64_t context_;
};
