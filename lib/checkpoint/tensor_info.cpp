#include "lib/checkpoint/tensor_info.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

constexpr std::size_t kMaxDimensions = 64;
// So that a size in bits fits an int64.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

constexpr auto kTypeBits = std::to_array<std::pair<std::string_view, int>>({
    {"F32", 32},    {"BF16", 16},   {"F16", 16},        {"F64", 64},        {"C64", 64},
    {"BOOL", 8},    {"I64", 64},    {"I32", 32},        {"I16", 16},        {"I8", 8},
    {"U64", 64},    {"U32", 32},    {"U16", 16},        {"U8", 8},          {"F8_E4M3", 8},
    {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
    {"F6_E3M2", 6}, {"F4", 4},
});

int bits_of(const std::string& type) {
  for (const auto& [name, bits] : kTypeBits) {
    if (name == type) return bits;
  }
  throw std::invalid_argument("unknown type " + quote(type));
}

}  // namespace

std::int64_t TensorInfo::elements() const {
  std::int64_t product = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) throw std::invalid_argument("a dimension is negative");
    if (size > kMaxElements / product) {
      throw std::invalid_argument("the shape is over the limit of 2^56 elements");
    }
    product *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

bool TensorInfo::has_whole_byte_elements() const { return bits_of(type) % 8 == 0; }

std::int64_t TensorInfo::element_bytes() const {
  if (!has_whole_byte_elements()) {
    throw std::invalid_argument(concat("elements of type ", type, " are smaller than a byte"));
  }
  return bits_of(type) / 8;
}

std::int64_t TensorInfo::bytes() const { return elements() * bits_of(type) / 8; }

void TensorInfo::check() const {
  if (shape.size() > kMaxDimensions) {
    throw std::invalid_argument(
        concat("the shape is over the limit of ", kMaxDimensions, " dimensions"));
  }
  if (elements() * bits_of(type) % 8 != 0) {
    throw std::invalid_argument("the elements end within a byte");
  }
}

std::string tensor_label(const std::string& name) { return "tensor " + quote(name); }

}  // namespace xlaunch::store
