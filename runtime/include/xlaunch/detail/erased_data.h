// Hides a data set's type from the compiled loader. Not part of the API.
#pragma once

#include <ATen/ops/stack.h>

#include <any>
#include <concepts>
#include <memory>

#include "xlaunch/tensors.h"

namespace xlaunch::detail {

template <typename T>
concept TorchLoader = requires(T& loader) { loader.begin(), loader.join(), loader.options(); };

template <typename T>
concept AnyDataset = requires { typename T::BatchType; } && !TorchLoader<T>;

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

struct StackExamples {
  template <typename Batch>
  auto operator()(Batch batch) const {
    return collate(std::move(batch));
  }
};

/// The type of a loader's batches, as a `std::type_identity`; of void if there can be none.
template <typename Dataset, typename Collate>
auto batch_type() {
  using Examples = Dataset::BatchType;
  constexpr bool is_sized = requires(Dataset& dataset, c10::ArrayRef<std::size_t> indices) {
    requires !Dataset::is_stateful;
    dataset.size();
    dataset.get_batch(indices);
  };
  constexpr bool collates = std::copy_constructible<Collate> && requires(Collate& function) {
    requires std::is_copy_constructible_v<
        std::decay_t<decltype(function(std::declval<Examples>()))>>;
  };
  static_assert(is_sized,
                "prepare() takes a data set that has a size and is read by index; for a stateful "
                "one or a stream, use prepare_stream(next)");
  static_assert(!is_sized || collates,
                "prepare() takes a collate function from a std::vector of the data set's examples, "
                "by value or const reference, to a batch; it and the batch must be copyable");
  if constexpr (is_sized && collates) {
    return std::type_identity<std::decay_t<std::invoke_result_t<Collate&, Examples>>>();
  } else {
    return std::type_identity<void>();
  }
}

template <typename Batch, typename Dataset, typename Collate>
SizedData erase_type(Dataset dataset, Collate function) {
  auto shared = std::make_shared<Dataset>(std::move(dataset));
  const auto open = [shared, function](bool own_copy) -> Fetch {
    auto source = shared;
    if constexpr (std::is_copy_constructible_v<Dataset>) {
      if (own_copy) source = std::make_shared<Dataset>(*shared);
    }
    return [source, own = function](c10::ArrayRef<std::size_t> indices) mutable -> std::any {
      return own(source->get_batch(indices));
    };
  };
  return {shared->size(), open, visit_batch<Batch>};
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
