#pragma once

#include <ATen/ops/empty.h>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/safetensors.h"
#include "runtime/checkpoint/tensor_types.h"

namespace xlaunch {

/// A data set in a safetensors file: one tensor for each input, with the samples along the first
/// dimension. Only the samples of a batch are read, so the file need not fit in memory.
class SampleFile {
 public:
  using BatchType = std::vector<at::Tensor>;
  static constexpr bool is_stateful = false;  // NOLINT(readability-identifier-naming)

  SampleFile(const std::filesystem::path& file, std::vector<std::string> inputs)
      : reader_(std::make_shared<store::SafetensorsReader>(file)), inputs_(std::move(inputs)) {
    const auto refuse = [&](const auto&... why) {
      throw UsageError(concat(file.string(), ": ", why...));
    };
    std::vector<std::string> names;
    for (const auto& [name, info] : reader_->tensors()) names.push_back(name);
    if (names.empty() || !std::ranges::is_permutation(names, inputs_)) {
      refuse("it has the tensors [", join(names, ", "), "], but the model takes [",
             join(inputs_, ", "), "]; save one tensor for each input, under its name");
    }
    for (const auto& [name, info] : reader_->tensors()) {
      const std::int64_t samples = info.shape.empty() ? 0 : info.shape.front();
      if (samples == 0) refuse(quote(name), " has no samples; they go along its first dimension");
      if (samples_ != 0 && samples != samples_)
        refuse(quote(name), " has ", samples, " samples, but ", quote(names.front()), ' ',
               samples_);
      samples_ = samples;
    }
  }

  [[nodiscard]] std::optional<std::size_t> size() const { return samples_; }

  [[nodiscard]] BatchType get_batch(c10::ArrayRef<std::size_t> indices) const {
    BatchType batch;
    for (const std::string& name : inputs_) {
      const store::TensorInfo& info = reader_->tensors().at(name);
      std::vector<std::int64_t> shape = info.shape;
      shape.front() = std::ssize(indices);
      auto* row = static_cast<char*>(
          batch.emplace_back(at::empty(shape, detail::type_of(name, info))).data_ptr());
      const std::int64_t length = info.elements() / samples_;
      for (const std::size_t index : indices) {
        reader_->read(name, static_cast<std::int64_t>(index) * length, length, row);
        row += length * info.element_bytes();
      }
    }
    return batch;
  }

 private:
  std::shared_ptr<store::SafetensorsReader> reader_;
  std::vector<std::string> inputs_;
  std::int64_t samples_ = 0;
};

}  // namespace xlaunch
