#include "runtime/checkpoint/checkpoint_reader.h"

#include <ATen/ops/empty.h>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/tensor/memory_order.h"

namespace xlaunch::detail {

std::vector<std::string> CheckpointReader::names_under(const std::string& prefix) const {
  std::vector<std::string> names;
  const auto& tensors = manifest().tensors;
  for (auto entry = tensors.lower_bound(prefix);
       entry != tensors.end() && entry->first.starts_with(prefix); ++entry) {
    names.push_back(entry->first.substr(prefix.size()));
  }
  return names;
}

void CheckpointReader::refuse(const std::string& why) const {
  throw UsageError(concat(checkpoint_.path().string(), " does not fit this program: ", why,
                          "; run what saved it, or start afresh in another folder"));
}

const store::StoredTensor& CheckpointReader::find(const std::string& name) const {
  if (!has(name)) refuse("it lacks " + quote(name));
  return manifest().tensors.at(name);
}

void CheckpointReader::require_like(const std::string& name, const at::Tensor& tensor) const {
  const store::TensorInfo wanted = info_of(name, tensor);
  if (find(name).info == wanted) return;
  refuse(concat(quote(name), " is ", describe(find(name).info), " there, and ", describe(wanted),
                " here"));
}

at::Tensor CheckpointReader::read(const std::string& name, std::int64_t start,
                                  std::int64_t count) const {
  at::Tensor values = at::empty({count}, type_of(name, find(name).info));
  if (count > 0) checkpoint_.read(name, start, count, values.data_ptr());
  return values;
}

at::Tensor CheckpointReader::whole(const std::string& name) const {
  const store::StoredTensor& stored = find(name);
  const at::Tensor values = read(name, 0, stored.info.elements());
  return stored.strides.empty() ? values.view(stored.info.shape)
                                : values.as_strided(stored.info.shape, stored.strides);
}

at::Tensor CheckpointReader::run(const std::string& name, const at::Tensor& like,
                                 std::int64_t start, std::int64_t count) const {
  const store::StoredTensor& stored = find(name);
  if (stored.info.shape != like.sizes()) require_like(name, like);
  if (stored.strides.empty() ? like.is_contiguous() : stored.strides == like.strides())
    return read(name, start, count);
  const at::Tensor values = whole(name);
  return in_memory_order(values.new_empty_strided(like.sizes(), like.strides()).copy_(values))
      .narrow(0, start, count);
}

}  // namespace xlaunch::detail
