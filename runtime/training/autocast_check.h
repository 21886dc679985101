#pragma once

#include "runtime/parallel/registry.h"

namespace xlaunch::detail {

/// Finds a model that was called outside its scope, and so ran with no autocast.
class AutocastCheck {
 public:
  /// A parameter of such a model that this loss has used, or null. As that walks the graph, only
  /// the first losses after each `prepare` are checked.
  const Parameter* find_missed(const at::Tensor& loss, const Registry& registry);

 private:
  std::size_t registry_version_ = 0;
  int checks_left_ = 0;
};

}  // namespace xlaunch::detail
