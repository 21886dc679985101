#include "runtime/device/xla/stablehlo/bytecode.h"

#include <algorithm>
#include <ranges>

namespace xlaunch::detail::xla::bytecode {
namespace {

constexpr std::string_view kMagic = "ML\xEFR";
constexpr std::uint64_t kVersion = 6;

enum Section : std::uint8_t {
  kStringSection = 0,
  kDialectSection = 1,
  kEncodingSection = 2,
  kOffsetSection = 3,
  kIrSection = 4,
  kPropertySection = 8,
};

// What an operation has.
constexpr unsigned kHasResults = 0x02;
constexpr unsigned kHasOperands = 0x04;
constexpr unsigned kHasRegions = 0x10;
constexpr unsigned kHasProperties = 0x40;

// Of the builtin dialect we need the module and the unknown location. Each is first in its table.
constexpr std::uint64_t kBuiltinDialect = 0;
constexpr std::uint64_t kOtherDialect = 1;
constexpr std::uint64_t kModule = 0;
constexpr AttributeId kLocation{0};
constexpr std::uint64_t kUnknownLocationCode = 15;

}  // namespace

Bytes& Bytes::byte(std::uint8_t value) {
  bytes_.push_back(static_cast<char>(value));
  return *this;
}

Bytes& Bytes::varint(std::uint64_t value) {
  // The first byte ends in as many zeros as there are bytes after it.
  unsigned size = 1;
  while (size <= 8 && (value >> (7 * size)) != 0) ++size;
  if (size > 8) {
    byte(0);
    size = 8;
  } else {
    value = ((value << 1U) | 1U) << (size - 1);
  }
  for (unsigned i = 0; i < size; ++i) byte(static_cast<std::uint8_t>(value >> (8 * i)));
  return *this;
}

Bytes& Bytes::signed_varint(std::int64_t value) {
  const std::uint64_t doubled = static_cast<std::uint64_t>(value) << 1U;
  return varint(value < 0 ? ~doubled : doubled);
}

Bytes& Bytes::flagged(std::uint64_t value, bool flag) {
  return varint((value << 1U) | (flag ? 1U : 0U));
}

Bytes& Bytes::raw(std::string_view bytes) {
  bytes_ += bytes;
  return *this;
}

Bytes& Bytes::blob(std::string_view bytes) { return varint(bytes.size()).raw(bytes); }

std::uint32_t Table::add(std::string_view entry) {
  const auto [place, is_new] =
      places_.try_emplace(std::string(entry), static_cast<std::uint32_t>(entries_.size()));
  if (is_new) entries_.emplace_back(place->first);
  return place->second;
}

File::File(std::string_view dialect) : dialect_(dialect) {}

// The dialect's attributes and operations come after the builtin one.
AttributeId File::attribute(const Bytes& encoding) {
  return AttributeId{attributes_.add(encoding.str()) + 1};
}

Bytes File::string_section() const {
  Bytes out;
  out.varint(strings_.entries().size());
  for (const auto text : std::views::reverse(strings_.entries())) out.varint(text.size() + 1);
  for (const auto text : strings_.entries()) out.raw(text).byte(0);
  return out;
}

Bytes File::dialect_section() {
  constexpr bool kHasVersion = false;
  constexpr bool kIsRegistered = true;
  Bytes out;
  out.varint(2).flagged(string("builtin"), kHasVersion).flagged(string(dialect_), kHasVersion);
  out.varint(operations_.entries().size() + 1);
  out.varint(kBuiltinDialect).varint(1).flagged(string("module"), kIsRegistered);
  out.varint(kOtherDialect).varint(operations_.entries().size());
  for (const auto name : operations_.entries()) out.flagged(string(name), kIsRegistered);
  return out;
}

Bytes File::offset_section() const {
  constexpr bool kIsBinary = true;
  Bytes out;
  out.varint(attributes_.entries().size() + 1).varint(types_.entries().size());
  out.varint(kBuiltinDialect).varint(1).flagged(1, kIsBinary);
  for (const Table* table : {&attributes_, &types_}) {
    if (table->entries().empty()) continue;
    out.varint(kOtherDialect).varint(table->entries().size());
    for (const auto encoding : table->entries()) out.flagged(encoding.size(), kIsBinary);
  }
  return out;
}

std::string File::finish(std::string_view producer, const Block& body) {
  // A block of one operation: the module, with neither a name nor a visibility.
  Bytes ir;
  ir.flagged(1, false).varint(kModule).byte(kHasProperties | kHasRegions).id(kLocation);
  ir.varint(properties_.add(Bytes().varint(0).varint(0).str()));
  body.write_as_region(ir);

  Bytes encodings;
  encodings.varint(kUnknownLocationCode);
  for (const auto encoding : attributes_.entries()) encodings.raw(encoding);
  for (const auto encoding : types_.entries()) encodings.raw(encoding);

  Bytes properties;
  properties.varint(properties_.entries().size());
  for (const auto encoding : properties_.entries()) properties.blob(encoding);

  Bytes out;
  out.raw(kMagic).varint(kVersion).raw(producer).byte(0);
  out.byte(kDialectSection).blob(dialect_section().str());
  out.byte(kOffsetSection).blob(offset_section().str());
  out.byte(kEncodingSection).blob(encodings.str());
  out.byte(kIrSection).blob(ir.str());
  out.byte(kStringSection).blob(string_section().str());
  out.byte(kPropertySection).blob(properties.str());
  return out.str();
}

Block::Block(File& file, c10::ArrayRef<TypeId> arguments)
    : file_(&file),
      arguments_(arguments.vec()),
      values_(static_cast<std::uint32_t>(arguments.size())) {}

ValueId Block::add(std::string_view name, c10::ArrayRef<ValueId> operands,
                   c10::ArrayRef<TypeId> results, c10::ArrayRef<Property> properties,
                   const Block* region) {
  const unsigned parts = (results.empty() ? 0 : kHasResults) |
                         (operands.empty() ? 0 : kHasOperands) |
                         (properties.empty() ? 0 : kHasProperties) | (region ? kHasRegions : 0);
  bytes_.varint(file_->operations_.add(name) + 1).byte(static_cast<std::uint8_t>(parts));
  bytes_.id(kLocation);
  if (!properties.empty()) {
    // The names are not written, but give the order.
    std::vector<Property> sorted = properties.vec();
    std::ranges::sort(sorted, {}, &Property::name);
    Bytes encoding;
    for (const Property& property : sorted) encoding.id(property.value);
    bytes_.varint(file_->properties_.add(encoding.str()));
  }
  if (!results.empty()) bytes_.ids(results);
  if (!operands.empty()) bytes_.varint(operands.size());
  for (const ValueId operand : operands) bytes_.varint(operand.index);
  if (region) region->write_as_region(bytes_);

  ++operations_;
  const ValueId first{values_};
  values_ += static_cast<std::uint32_t>(results.size());
  return first;
}

void Block::write_as_region(Bytes& out) const {
  Bytes region;
  region.varint(1).varint(values_).flagged(operations_, !arguments_.empty());
  if (!arguments_.empty()) {
    constexpr bool kHasLocation = false;
    region.varint(arguments_.size());
    for (const TypeId type : arguments_) {
      region.flagged(static_cast<std::uint64_t>(type), kHasLocation);
    }
    region.byte(0);  // no order of their uses
  }
  region.raw(bytes_.str());
  // An isolated region numbers its values afresh, and is a section of its own.
  constexpr bool kIsIsolated = true;
  out.flagged(1, kIsIsolated).byte(kIrSection).blob(region.str());
}

}  // namespace xlaunch::detail::xla::bytecode
