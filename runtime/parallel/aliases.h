#pragma once

#include "runtime/parallel/bucket.h"

// Sharding moves parameters to new memory, which separates them from whatever shared the old.
namespace xlaunch::detail {

/// The indices of each pair of tensors that share an element, the earlier in memory first.
std::vector<std::pair<std::size_t, std::size_t>> find_overlaps(at::TensorList tensors);

/// Throws if sharding would separate two of these.
void refuse_shared_memory(const NamedTensors& tensors);

/// Throws if the parameter was given the memory of another, and sharding has separated them.
void refuse_new_tie(const Parameter& parameter);

/// For each tensor, its storage if that holds only these, so that any other user is a view of them.
std::vector<std::optional<WeakStorage>> exclusive_memory(const NamedTensors& tensors);

/// Before a sharded parameter changes: from now on, using a view of its old memory is an error.
void expire_old_views(Parameter& parameter);

}  // namespace xlaunch::detail
