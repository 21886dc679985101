// MNIST-format images, each read row by row as a sequence of 256 shades.
#pragma once

#include "examples/lra/sequences.h"
#include "examples/mnist_dataset.h"

namespace pixels {

/// Each token is the mean of a square of `pool` x `pool` pixels.
inline std::vector<Sequence> read(const std::filesystem::path& folder, const std::string& part,
                                  std::int64_t pool) {
  const auto [images, labels] = read_mnist(folder, part);
  const auto rows =
      torch::avg_pool2d(images.unsqueeze(1).to(torch::kFloat), pool).round().to(torch::kByte);
  std::vector<Sequence> sequences;
  sequences.reserve(rows.size(0));
  const auto* row = rows.data_ptr<std::uint8_t>();
  for (std::int64_t i = 0; i < rows.size(0); ++i, row += rows.stride(0)) {
    sequences.push_back({{row, row + rows.stride(0)}, labels[i].item<std::int64_t>()});
  }
  return sequences;
}

/// The last thirtieth of the training images, 2,000 of MNIST's, is held out for validation.
inline Task make_task(const std::filesystem::path& folder, std::int64_t pool) {
  Task task{
      .vocabulary = 256, .train = read(folder, "train", pool), .test = read(folder, "t10k", pool)};
  if (task.train.size() < 30 || task.test.empty())
    throw std::runtime_error("the pixel task needs 30 training images and a test image, or more");
  task.max_length = std::ssize(task.train.front().tokens);
  const auto held_out = task.train.end() - std::ssize(task.train) / 30;
  task.validation.assign(held_out, task.train.end());
  task.train.erase(held_out, task.train.end());
  return task;
}

}  // namespace pixels
