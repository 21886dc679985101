// MNIST-format (IDX) files, plain or gzipped, as a stock torch::data data set.
#pragma once

#include <torch/data/datasets/base.h>
#include <zlib.h>

#include <filesystem>

/// An IDX file of bytes: a 4-byte tag that ends in the number of dimensions, each dimension as a
/// big-endian 32-bit number, then the values.
inline torch::Tensor read_idx(const std::filesystem::path& plain_path, std::int64_t dimensions) {
  const std::string path = plain_path.string() + (std::filesystem::exists(plain_path) ? "" : ".gz");
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file)
    throw std::runtime_error("cannot read " + plain_path.string() + ", with or without .gz");
  std::vector<std::uint8_t> bytes;
  std::vector<std::uint8_t> chunk(1U << 20U);
  for (int count = 0; (count = gzread(file.get(), chunk.data(), chunk.size())) != 0;) {
    if (count < 0) throw std::runtime_error(path + " is damaged; get it again");
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + count);
  }
  const auto word = [&](std::int64_t index) {
    std::int64_t value = 0;
    for (std::int64_t at = 4 * index; at < std::min(4 * index + 4, std::ssize(bytes)); ++at)
      value = value * 256 + bytes[at];
    return value;
  };
  std::vector<std::int64_t> shape;
  double length = 1;
  while (std::ssize(shape) < dimensions)
    length *= static_cast<double>(shape.emplace_back(word(std::ssize(shape) + 1)));
  const std::int64_t header = 4 + 4 * dimensions;
  if (word(0) != 0x800 + dimensions || length != static_cast<double>(std::ssize(bytes) - header)) {
    throw std::runtime_error(path + " is cut short, or is not an MNIST-format file of its kind");
  }
  return torch::from_blob(bytes.data() + header, shape, torch::kByte).clone();
}

/// All the images, as bytes, and their labels. `part` is "train" or "t10k".
inline torch::data::Example<> read_mnist(const std::filesystem::path& folder,
                                         const std::string& part) {
  const auto images = read_idx(folder / (part + "-images-idx3-ubyte"), 3);
  const auto labels = read_idx(folder / (part + "-labels-idx1-ubyte"), 1).to(torch::kLong);
  if (images.sizes() != torch::IntArrayRef{labels.numel(), 28, 28} ||
      (labels > 9).any().item<bool>()) {
    throw std::runtime_error("the " + part +
                             " files must hold 28 x 28 images, each with a label from 0 to 9");
  }
  return {images, labels};
}

class MnistDataset
    : public torch::data::datasets::BatchDataset<MnistDataset, torch::data::Example<>> {
 public:
  MnistDataset(const std::filesystem::path& folder, const std::string& part)
      : all_(read_mnist(folder, part)) {}

  torch::data::Example<> get_batch(c10::ArrayRef<std::size_t> indices) override {
    const auto rows = torch::tensor(std::vector<std::int64_t>(indices.begin(), indices.end()));
    return {all_.data.index_select(0, rows).unsqueeze(1) / 127.5 - 1,
            all_.target.index_select(0, rows)};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return all_.target.numel(); }

 private:
  torch::data::Example<> all_;
};
