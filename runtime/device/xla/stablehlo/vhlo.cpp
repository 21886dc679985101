#include "runtime/device/xla/stablehlo/vhlo.h"

#include <stdexcept>

namespace xlaunch::detail::xla {
namespace {

// An encoding starts with one of these codes.
enum class TypeCode : std::uint8_t { kFunction = 8, kRankedTensor = 20 };
enum class AttributeCode : std::uint8_t {
  kArray = 1,
  kBoolean = 2,
  kComparisonDirection = 3,
  kComparisonType = 4,
  kDictionary = 6,
  kInteger = 9,
  kPrecision = 11,
  kRngAlgorithm = 12,
  kString = 14,
  kTensor = 15,
  kType = 17,
};

template <typename Code>
bytecode::Bytes encoding(Code code) {
  return bytecode::Bytes().varint(static_cast<std::uint64_t>(code));
}

std::uint64_t element_code(Type type) {
  switch (type) {
    case Type::Bool:
      return 0;
    case Type::BFloat16:
      return 2;
    case Type::Half:
      return 3;
    case Type::Float:
      return 4;
    case Type::Double:
      return 5;
    case Type::Char:
      return 11;
    case Type::Short:
      return 12;
    case Type::Int:
      return 13;
    case Type::Long:
      return 14;
    case Type::Byte:
      return 16;
    case Type::UInt16:
      return 17;
    case Type::UInt32:
      return 18;
    case Type::UInt64:
      return 19;
    default:
      throw std::invalid_argument(std::string("the XLA device has no tensors of type ") +
                                  c10::toString(type) + "; keep them on the CPU");
  }
}

void write_little_endian(bytecode::Bytes& out, std::uint64_t bits, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) out.byte(static_cast<std::uint8_t>(bits >> (8 * i)));
}

}  // namespace

TypeId Vhlo::element(Type type) { return file_.type(encoding(element_code(type))); }

TypeId Vhlo::tensor(Type element, DimsRef shape) {
  auto out = encoding(TypeCode::kRankedTensor);
  out.varint(shape.size());
  for (const std::int64_t size : shape) out.signed_varint(size);
  return file_.type(out.id(this->element(element)));
}

AttributeId Vhlo::boolean(bool value) {
  return file_.attribute(encoding(AttributeCode::kBoolean).varint(value ? 1 : 0));
}

AttributeId Vhlo::integer(std::int64_t value, Type type) {
  return file_.attribute(encoding(AttributeCode::kInteger).id(element(type)).signed_varint(value));
}

AttributeId Vhlo::string(std::string_view text) {
  return file_.attribute(encoding(AttributeCode::kString).varint(file_.string(text)));
}

AttributeId Vhlo::array(c10::ArrayRef<AttributeId> elements) {
  return file_.attribute(encoding(AttributeCode::kArray).ids(elements));
}

AttributeId Vhlo::dictionary(c10::ArrayRef<Property> entries) {
  auto out = encoding(AttributeCode::kDictionary);
  out.varint(entries.size());
  for (const auto& [name, value] : entries) out.id(string(name)).id(value);
  return file_.attribute(out);
}

AttributeId Vhlo::function_type(c10::ArrayRef<TypeId> inputs, c10::ArrayRef<TypeId> results) {
  const TypeId type = file_.type(encoding(TypeCode::kFunction).ids(inputs).ids(results));
  return file_.attribute(encoding(AttributeCode::kType).id(type));
}

AttributeId Vhlo::dense(Type type, DimsRef shape, std::string_view data) {
  return file_.attribute(encoding(AttributeCode::kTensor).id(tensor(type, shape)).blob(data));
}

AttributeId Vhlo::scalar(Type type, std::uint64_t bits) {
  // Booleans are packed, and a tensor of one value fills its byte with it.
  if (type == Type::Bool && (bits & 0xFFU) != 0) bits = 0xFF;
  bytecode::Bytes data;
  write_little_endian(data, bits, c10::elementSize(type));
  return dense(type, {}, data.str());
}

AttributeId Vhlo::integers(DimsRef values) { return integers(values, std::ssize(values)); }

AttributeId Vhlo::integers(DimsRef values, DimsRef shape) {
  bytecode::Bytes data;
  for (const std::int64_t value : values) {
    write_little_endian(data, static_cast<std::uint64_t>(value), sizeof value);
  }
  return dense(Type::Long, shape, data.str());
}

AttributeId Vhlo::all_false(std::int64_t count) {
  return dense(Type::Bool, count, std::string(static_cast<std::size_t>((count + 7) / 8), '\0'));
}

AttributeId Vhlo::comparison_direction(Comparison comparison) {
  // Comparison is in VHLO's order.
  const auto direction = static_cast<std::uint64_t>(comparison);
  return file_.attribute(encoding(AttributeCode::kComparisonDirection).varint(direction));
}

AttributeId Vhlo::comparison_type(Type compared) {
  constexpr std::uint64_t kAsFloat = 1;
  constexpr std::uint64_t kAsSigned = 3;
  constexpr std::uint64_t kAsUnsigned = 4;
  const std::uint64_t as_integer = c10::isSignedType(compared) ? kAsSigned : kAsUnsigned;
  const std::uint64_t type = c10::isFloatingType(compared) ? kAsFloat : as_integer;
  return file_.attribute(encoding(AttributeCode::kComparisonType).varint(type));
}

AttributeId Vhlo::precision(Type type) {
  constexpr std::uint64_t kDefault = 0;
  constexpr std::uint64_t kHighest = 2;
  const bool is_wide = type == Type::Float || type == Type::Double;
  return file_.attribute(encoding(AttributeCode::kPrecision).varint(is_wide ? kHighest : kDefault));
}

AttributeId Vhlo::three_fry() {
  constexpr std::uint64_t kThreeFry = 1;
  return file_.attribute(encoding(AttributeCode::kRngAlgorithm).varint(kThreeFry));
}

}  // namespace xlaunch::detail::xla
