// Hides a data set's type from the compiled loader. Not part of the API.
#pragma once

#include <ATen/ops/stack.h>

#include <any>
#include <memory>

#include "xlaunch/tensors.h"

namespace xlaunch::detail {

template <typename T>
concept AnyDataset = requires { typename T::BatchType; };

using BatchVisitor = void (*)(std::any& batch, const TensorVisitor& visit);
using Fetch = std::function<std::any(c10::ArrayRef<std::size_t> indices)>;

/// A data set with its type erased.
struct SizedData {
  std::optional<std::size_t> size;
  std::function<Fetch(bool own_copy)> open;
  BatchVisitor visit;
};

/// A stream with its type erased. `next` gives an empty value at the end.
struct StreamedData {
  std::function<std::any()> next;
  /// A batch made of these tensors, or an empty value if its type cannot be made so.
  std::any (*assemble)(const std::vector<at::Tensor>& tensors);
  BatchVisitor visit;
};

template <typename Batch>
void visit_batch(std::any& batch, const TensorVisitor& visit) {
  for_each_tensor(std::any_cast<Batch&>(batch), visit);
}

template <typename Batch>
std::any assemble_batch(const std::vector<at::Tensor>& tensors) {
  if constexpr (std::is_default_constructible_v<Batch>) {
    Batch batch{};
    std::size_t used = 0;
    for_each_slot(batch, [&](at::Tensor& slot) {
      if (used < tensors.size()) slot = tensors[used];
      ++used;
    });
    if (used == tensors.size()) return batch;
  }
  return {};
}

/// Stacks a list of examples into one, and leaves any other batch as it is.
template <typename Batch>
auto collate(Batch batch) {
  if constexpr (requires { batch.front().data.dim(); }) {
    const auto stack = [&](auto member) {
      std::vector<at::Tensor> tensors;
      tensors.reserve(batch.size());
      for (auto& example : batch) tensors.push_back(example.*member);
      return at::stack(tensors);
    };
    using Example = std::ranges::range_value_t<Batch>;
    if constexpr (requires { batch.front().target.dim(); }) {
      return Example{stack(&Example::data), stack(&Example::target)};
    } else if constexpr (requires { batch.front().target; }) {
      return batch;
    } else {
      return Example{stack(&Example::data)};
    }
  } else {
    return batch;
  }
}

template <typename Dataset>
using BatchOf = decltype(collate(std::declval<typename Dataset::BatchType>()));

template <typename Dataset>
SizedData erase_type(Dataset dataset) {
  static_assert(!Dataset::is_stateful, "prepare() takes a sized data set; use prepare_stream()");
  auto shared = std::make_shared<Dataset>(std::move(dataset));
  const auto open = [shared](bool own_copy) -> Fetch {
    auto source = shared;
    if constexpr (std::is_copy_constructible_v<Dataset>) {
      if (own_copy) source = std::make_shared<Dataset>(*shared);
    }
    return [source](c10::ArrayRef<std::size_t> indices) -> std::any {
      return collate(source->get_batch(indices));
    };
  };
  return {shared->size(), open, visit_batch<BatchOf<Dataset>>};
}

template <typename Next>
using StreamBatchOf = decltype(collate(*std::declval<Next&>()()));

template <typename Next>
StreamedData erase_stream(Next next) {
  const auto erased = [source = std::make_shared<Next>(std::move(next))]() -> std::any {
    auto batch = (*source)();
    return batch ? std::any(collate(std::move(*batch))) : std::any();
  };
  return {erased, assemble_batch<StreamBatchOf<Next>>, visit_batch<StreamBatchOf<Next>>};
}

}  // namespace xlaunch::detail
