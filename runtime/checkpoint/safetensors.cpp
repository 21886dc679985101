#include "runtime/checkpoint/safetensors.h"

#include <bit>
#include <map>
#include <nlohmann/json.hpp>

#include "lib/text.h"

namespace xlaunch::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

std::string type_name(const std::string& name, at::ScalarType type) {
  static const std::map<at::ScalarType, std::string> names = {
      {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"},        {at::kBFloat16, "BF16"},
      {at::kLong, "I64"},   {at::kInt, "I32"},   {at::kShort, "I16"},       {at::kChar, "I8"},
      {at::kByte, "U8"},    {at::kBool, "BOOL"}, {at::kComplexFloat, "C64"}};
  if (const auto found = names.find(type); found != names.end()) return found->second;
  throw std::invalid_argument(concat("safetensors cannot hold ", quote(name), ", which is ", type));
}

}  // namespace

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const NamedTensors& tensors)
    : file_(path) {
  nlohmann::json entries = {{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", type_name(name, tensor.scalar_type())},
                     {"shape", tensor.sizes().vec()},
                     {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();
  file_.write(&length, sizeof length);
  file_.write(header.data(), header.size());
}

void SafetensorsWriter::append(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().contiguous();
  file_.write(dense.const_data_ptr(), dense.nbytes());
}

}  // namespace xlaunch::detail
