#include "runtime/parallel/aliases.h"

#include <algorithm>
#include <map>

#include "lib/base/text.h"
#include "runtime/torch_compat/storage.h"

namespace xlaunch::detail {

std::vector<std::pair<std::size_t, std::size_t>> find_overlaps(at::TensorList tensors) {
  struct Span {
    std::uintptr_t space;  // freed memory has no address, so its storage tells it apart
    std::uintptr_t begin;
    std::uintptr_t end;
    std::size_t index;
    auto operator<=>(const Span&) const = default;
  };
  std::vector<Span> spans;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const at::Tensor& tensor = tensors[index];
    if (tensor.numel() == 0) continue;
    const bool is_gone = is_freed(tensor.storage());
    const std::uintptr_t begin = is_gone
                                     ? tensor.storage_offset() * tensor.element_size()
                                     : reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    // The columns of one matrix interleave and share nothing, so only their first element counts.
    const std::size_t bytes = tensor.is_non_overlapping_and_dense() ? tensor.nbytes() : 1;
    spans.push_back({is_gone ? reinterpret_cast<std::uintptr_t>(id_of(tensor.storage())) : 0, begin,
                     begin + bytes, index});
  }
  std::ranges::sort(spans);
  std::vector<std::pair<std::size_t, std::size_t>> overlaps;
  for (auto span = spans.begin(); span != spans.end(); ++span) {
    for (auto later = span + 1;
         later != spans.end() && later->space == span->space && later->begin < span->end; ++later)
      overlaps.emplace_back(span->index, later->index);
  }
  return overlaps;
}

void refuse_shared_memory(const NamedTensors& tensors) {
  std::vector<at::Tensor> values;
  for (const auto& entry : tensors) values.push_back(entry.second);
  const auto overlaps = find_overlaps(values);
  if (overlaps.empty()) return;
  throw std::invalid_argument(concat(
      quote(tensors[overlaps[0].first].first), " and ", quote(tensors[overlaps[0].second].first),
      " are two tensors over the same memory, which sharding would part; to tie weights, "
      "use the one tensor in both places"));
}

void refuse_new_tie(const Parameter& parameter) {
  if (parameter.was_tied_to.empty()) return;
  throw std::logic_error(
      concat(quote(parameter.name), " was given the memory of ", quote(parameter.was_tied_to),
             ", which sharding cannot keep shared; to tie weights, use the one "
             "tensor in both places before prepare(), and to copy them, use copy_()"));
}

std::vector<std::optional<WeakStorage>> exclusive_memory(const NamedTensors& tensors) {
  std::map<const void*, std::size_t> covered;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.is_non_overlapping_and_dense()) covered[id_of(tensor.storage())] += tensor.nbytes();
  }
  std::vector<std::optional<WeakStorage>> memory;
  for (const auto& [name, tensor] : tensors) {
    const c10::Storage& storage = tensor.storage();
    memory.emplace_back();
    if (tensor.numel() > 0 && covered[id_of(storage)] == storage.nbytes())
      memory.back() = storage.getWeakStorageImpl();
  }
  return memory;
}

void expire_old_views(Parameter& parameter) {
  if (!parameter.old_memory) return;
  if (const auto storage = parameter.old_memory->lock()) {
    free_storage(c10::Storage(storage),
                 concat("this tensor was a view of the parameter ", quote(parameter.name),
                        " before sharding moved that; make the view where it is used, as in "
                        "forward(), or clone() it if a copy is meant"));
  }
  parameter.old_memory.reset();
}

}  // namespace xlaunch::detail
