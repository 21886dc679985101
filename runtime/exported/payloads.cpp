#include "runtime/exported/payloads.h"

#include <ATen/ops/empty.h>

#include <numeric>

#include "lib/base/text.h"
#include "runtime/exported/schema.h"

namespace xlaunch::detail::exported {
namespace {

struct StoredView {
  explicit StoredView(const json::Value& meta)
      : type(read_scalar_type(field(meta, {"dtype"}))),
        offset(count_in(field(meta, {"storage_offset"}))) {
    for (const json::Value& size : list_in(meta, {"sizes"})) sizes.push_back(count_in(size));
    for (const json::Value& step : list_in(meta, {"strides"})) strides.push_back(count_in(step));
    if (sizes.size() != strides.size()) throw json::Error("a tensor's sizes and strides differ");
  }

  static std::int64_t count_in(const json::Value& size) {
    const auto count = field(size, {"as_int"}).get<std::int64_t>();
    if (count < 0) json::throw_mismatch(count, "a size");
    return count;
  }
  [[nodiscard]] bool is_empty() const { return std::ranges::count(sizes, 0) > 0; }
  /// In floating point, which cannot overflow, and is exact for any size that a file has.
  [[nodiscard]] double bytes_spanned() const {
    auto last = static_cast<double>(offset);
    for (std::size_t index = 0; index < sizes.size(); ++index)
      last += static_cast<double>(sizes[index] - 1) * static_cast<double>(strides[index]);
    return (last + 1) * static_cast<double>(c10::elementSize(type));
  }
  [[nodiscard]] double elements() const {
    return std::accumulate(sizes.begin(), sizes.end(), 1.0, [](double product, std::int64_t size) {
      return product * static_cast<double>(size);
    });
  }

  c10::ScalarType type;
  std::int64_t offset;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
};

at::Tensor tensor_over(const c10::Storage& storage, const StoredView& view,
                       const std::string& name) {
  if (view.is_empty()) return at::empty(view.sizes, view.type);
  if (storage.nbytes() == 0) {
    throw Unsupported("tensors without values; export the model on a real device, not on \"meta\"");
  }
  // A tensor made by expand() has more elements than its record, and prepare() may copy it.
  constexpr double kMaxExpandedElements = 1 << 28;
  const auto bytes = static_cast<double>(storage.nbytes());
  if (view.bytes_spanned() > bytes || view.elements() > std::max(bytes, kMaxExpandedElements)) {
    throw json::Error(concat(quote(name), " is ", view.type, at::IntArrayRef(view.sizes),
                             ", but its record has only ", storage.nbytes(), " bytes"));
  }
  return at::empty({0}, view.type).set_(storage, view.offset, view.sizes, view.strides);
}

}  // namespace

Payloads::Payloads(const Archive& archive, const std::string& model) : archive_(archive) {
  for (const char* kind : {"weights", "constants"}) {
    const std::string folder = concat("data/", kind, '/');
    indexes_[folder] = archive.read_json(concat(folder, model, '_', kind, "_config.json"));
  }
}

Payloads::Tensor Payloads::read(const std::string& name, bool is_parameter) {
  const auto index = std::ranges::find_if(
      indexes_, [&](const auto& entry) { return field(entry.second, {"config"}).contains(name); });
  if (index == indexes_.end()) throw json::Error(concat("it has no values for ", quote(name)));
  const json::Value* entry = &index->second.at("config").at(name);
  if (field(*entry, {"use_pickle"}).get<bool>())
    throw Unsupported("tensor subclasses, which are pickled; convert them to plain tensors");
  const json::Value* meta = &field(*entry, {"tensor_meta"});
  if (read_layout(field(*meta, {"layout"})) != at::kStrided)
    throw Unsupported("sparse parameters or buffers");

  const std::string record = index->first + text_in(*entry, {"path_name"});
  c10::Storage& storage = storages_[record];
  if (!storage) storage = archive_.read_storage(record);
  if (!is_parameter) copy_out_of_file(storage);
  const StoredView view(*meta);
  const bool requires_grad = is_parameter && field(*meta, {"requires_grad"}).get<bool>();
  at::Tensor& tensor = tensors_[concat(record, view.type, view.offset, at::IntArrayRef(view.sizes),
                                       at::IntArrayRef(view.strides), is_parameter, requires_grad)];
  // Empty tensors all have the same address, which is no tie.
  if (!tensor.defined() || view.is_empty())
    tensor = tensor_over(storage, view, name).set_requires_grad(requires_grad);
  return {tensor, text_in(*meta, {"device", "type"})};
}

}  // namespace xlaunch::detail::exported
