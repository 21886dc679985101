#include "runtime/checkpoint/tensor_types.h"

#include <ATen/ops/empty.h>

#include <array>
#include <bit>

#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr auto kTypes = std::to_array<std::pair<at::ScalarType, std::string_view>>(
    {{at::kDouble, "F64"},
     {at::kFloat, "F32"},
     {at::kHalf, "F16"},
     {at::kBFloat16, "BF16"},
     {at::kLong, "I64"},
     {at::kInt, "I32"},
     {at::kShort, "I16"},
     {at::kChar, "I8"},
     {at::kByte, "U8"},
     {at::kUInt16, "U16"},
     {at::kUInt32, "U32"},
     {at::kUInt64, "U64"},
     {at::kFloat8_e4m3fn, "F8_E4M3"},
     {at::kFloat8_e5m2, "F8_E5M2"},
     {at::kFloat8_e4m3fnuz, "F8_E4M3FNUZ"},
     {at::kFloat8_e5m2fnuz, "F8_E5M2FNUZ"},
     {at::kFloat8_e8m0fnu, "F8_E8M0"},
     {at::kBool, "BOOL"},
     {at::kComplexFloat, "C64"}});

}  // namespace

store::TensorInfo info_of(const std::string& name, const at::Tensor& tensor) {
  for (const auto& [type, stored] : kTypes) {
    if (type == tensor.scalar_type()) return {std::string(stored), tensor.sizes().vec()};
  }
  throw std::invalid_argument(
      concat("safetensors cannot hold ", quote(name), ", which is ", tensor.scalar_type()));
}

at::ScalarType type_of(const std::string& name, const store::TensorInfo& info) {
  for (const auto& [type, stored] : kTypes) {
    if (stored == info.type) return type;
  }
  throw std::invalid_argument(concat(quote(name), " is stored as ", info.type,
                                     ", which xlaunch does not load; convert the file"));
}

std::string describe(const store::TensorInfo& info) {
  return concat(info.type, '[', join(info.shape, ", "), ']');
}

at::Tensor bytes_tensor(const std::string& bytes) {
  at::Tensor tensor = at::empty({std::ssize(bytes)}, at::kByte);
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

std::string tensor_bytes(const at::Tensor& tensor) {
  const auto* first = static_cast<const char*>(tensor.const_data_ptr());
  return {first, first + tensor.nbytes()};
}

}  // namespace xlaunch::detail
