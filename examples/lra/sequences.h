// Labelled token sequences of any lengths, as a stock torch::data data set.
#pragma once

#include <torch/data/datasets/base.h>

#include <algorithm>
#include <array>
#include <numeric>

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

struct SequenceBatch {
  torch::Tensor tokens, lengths, labels;
  std::int64_t token_count = 0;                                 // without the padding
  auto tensors() { return std::tie(tokens, lengths, labels); }  // what goes to the device
};

/// The collate function: pads with zeros to the longest of these sequences.
inline SequenceBatch pad(const std::vector<Sequence>& sequences) {
  std::vector<std::int64_t> lengths;
  std::vector<std::int64_t> labels;
  for (const Sequence& sequence : sequences) {
    lengths.push_back(std::ssize(sequence.tokens));
    labels.push_back(sequence.label);
  }
  const auto tokens =
      torch::zeros({std::ssize(sequences), std::ranges::max(lengths)}, torch::kLong);
  auto* row = tokens.data_ptr<std::int64_t>();
  for (const Sequence& sequence : sequences) {
    std::ranges::copy(sequence.tokens, row);
    row += tokens.size(1);
  }
  return {tokens, torch::tensor(lengths), torch::tensor(labels),
          std::reduce(lengths.begin(), lengths.end())};
}

class SequenceDataset : public torch::data::datasets::Dataset<SequenceDataset, Sequence> {
 public:
  explicit SequenceDataset(std::vector<Sequence> sequences) : sequences_(std::move(sequences)) {}

  Sequence get(std::size_t index) override { return sequences_[index]; }
  [[nodiscard]] std::optional<std::size_t> size() const override { return sequences_.size(); }

 private:
  std::vector<Sequence> sequences_;
};
