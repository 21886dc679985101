// Labelled token sequences of any lengths, as a stock torch::data data set.
#pragma once

#include <torch/data/datasets/base.h>

#include <algorithm>
#include <array>

constexpr std::int64_t kClasses = 10;

struct Sequence {
  std::vector<std::uint8_t> tokens;
  std::int64_t label = 0;
};

struct Task {
  std::int64_t vocabulary = 0;
  std::int64_t max_length = 0;
  std::vector<Sequence> train, validation, test;
};

/// What always answering with the commonest training label scores on the test set.
inline double majority_accuracy(const Task& task) {
  std::array<std::int64_t, kClasses> counts{};
  for (const Sequence& sequence : task.train) ++counts.at(sequence.label);
  const std::int64_t commonest = std::ranges::max_element(counts) - counts.begin();
  return static_cast<double>(std::ranges::count(task.test, commonest, &Sequence::label)) /
         static_cast<double>(task.test.size());
}

/// Padded with zeros to its own longest sequence.
struct SequenceBatch {
  torch::Tensor tokens, lengths, labels;
  auto tensors() { return std::tie(tokens, lengths, labels); }  // what goes to the device
};

class SequenceDataset : public torch::data::datasets::BatchDataset<SequenceDataset, SequenceBatch> {
 public:
  explicit SequenceDataset(std::vector<Sequence> sequences) : sequences_(std::move(sequences)) {}

  SequenceBatch get_batch(c10::ArrayRef<std::size_t> indices) override {
    std::vector<std::int64_t> lengths;
    std::vector<std::int64_t> labels;
    for (const std::size_t index : indices) {
      lengths.push_back(std::ssize(sequences_[index].tokens));
      labels.push_back(sequences_[index].label);
    }
    const auto tokens =
        torch::zeros({std::ssize(indices), std::ranges::max(lengths)}, torch::kLong);
    auto* row = tokens.data_ptr<std::int64_t>();
    for (const std::size_t index : indices) {
      std::ranges::copy(sequences_[index].tokens, row);
      row += tokens.size(1);
    }
    return {tokens, torch::tensor(lengths), torch::tensor(labels)};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return sequences_.size(); }

 private:
  std::vector<Sequence> sequences_;
};
