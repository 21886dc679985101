#include "runtime/training/autocast_check.h"

#include "runtime/torch_compat/autograd_graph.h"

namespace xlaunch::detail {

const Parameter* AutocastCheck::find_missed(const at::Tensor& loss, const Registry& registry) {
  constexpr int kLossesChecked = 16;
  if (std::exchange(registry_version_, registry.version()) != registry.version())
    checks_left_ = kLossesChecked;
  if (checks_left_ == 0) return nullptr;
  --checks_left_;
  const auto needs_check = [](const Parameter* parameter) {
    return !parameter->was_in_scope && parameter->tensor.requires_grad();
  };
  if (std::ranges::none_of(registry.parameters(), needs_check)) return nullptr;
  std::unordered_map<const Parameter*, bool> is_cast;
  for (const Leaf& leaf : inspect_graph(loss, true).leaves)
    is_cast[registry.find(leaf.tensor)] = leaf.is_cast;
  for (const auto& set : registry.sets()) {
    const Parameter* matrix = nullptr;  // autocast may leave the others alone anyway
    bool is_covered = false;
    for (const auto& bucket : set->buckets) {
      for (const Parameter& parameter : bucket->parameters()) {
        const auto use = is_cast.find(&parameter);
        if (use == is_cast.end()) continue;
        is_covered = is_covered || parameter.was_in_scope || use->second;
        if (matrix == nullptr && parameter.tensor.dim() > 1 && parameter.type == at::kFloat)
          matrix = &parameter;
      }
    }
    if (matrix != nullptr && !is_covered) return matrix;
  }
  return nullptr;
}

}  // namespace xlaunch::detail
