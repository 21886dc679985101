#pragma once

#include <c10/util/ArrayRef.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

// Writes version 6 of MLIR's bytecode: https://mlir.llvm.org/docs/BytecodeFormat/
namespace xlaunch::detail::xla::bytecode {

// Places in the tables of a file.
enum class TypeId : std::uint32_t {};
enum class AttributeId : std::uint32_t {};

/// A block's argument, or an operation's result.
struct ValueId {
  std::uint32_t index = 0;
};

/// The format's primitives, one after another.
class Bytes {
 public:
  Bytes& byte(std::uint8_t value);
  Bytes& varint(std::uint64_t value);
  Bytes& signed_varint(std::int64_t value);
  Bytes& flagged(std::uint64_t value, bool flag);
  Bytes& raw(std::string_view bytes);
  /// After its length.
  Bytes& blob(std::string_view bytes);
  Bytes& id(TypeId type) { return varint(static_cast<std::uint64_t>(type)); }
  Bytes& id(AttributeId attribute) { return varint(static_cast<std::uint64_t>(attribute)); }
  /// After their number.
  template <typename Id>
  Bytes& ids(c10::ArrayRef<Id> list) {
    varint(list.size());
    for (const Id entry : list) id(entry);
    return *this;
  }

  [[nodiscard]] const std::string& str() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Numbers distinct entries in the order in which they first come.
class Table {
 public:
  std::uint32_t add(std::string_view entry);
  [[nodiscard]] const std::vector<std::string_view>& entries() const { return entries_; }

 private:
  std::unordered_map<std::string, std::uint32_t> places_;
  std::vector<std::string_view> entries_;  // of the map's keys
};

class Block;

/// A builtin module, whose operations, types and attributes are of one other dialect.
class File {
 public:
  explicit File(std::string_view dialect);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  std::uint32_t string(std::string_view text) { return strings_.add(text); }
  /// `encoding` is the dialect's own.
  TypeId type(const Bytes& encoding) { return TypeId{types_.add(encoding.str())}; }
  AttributeId attribute(const Bytes& encoding);

  [[nodiscard]] std::string finish(std::string_view producer, const Block& body);

 private:
  friend class Block;

  [[nodiscard]] Bytes string_section() const;
  [[nodiscard]] Bytes dialect_section();
  [[nodiscard]] Bytes offset_section() const;

  std::string dialect_;
  Table strings_;
  Table operations_;
  Table types_;
  Table attributes_;
  Table properties_;
};

struct Property {
  std::string_view name;
  AttributeId value;
};

/// The only block of a region, which uses no value from outside.
class Block {
 public:
  /// The first values are its arguments.
  Block(File& file, c10::ArrayRef<TypeId> arguments);

  /// Returns the first result, which the others follow. `properties` are all that the operation
  /// declares, in any order.
  ValueId add(std::string_view name, c10::ArrayRef<ValueId> operands, c10::ArrayRef<TypeId> results,
              c10::ArrayRef<Property> properties = {}, const Block* region = nullptr);

 private:
  friend class File;

  void write_as_region(Bytes& out) const;

  File* file_;
  std::vector<TypeId> arguments_;
  std::uint32_t values_;
  std::uint64_t operations_ = 0;
  Bytes bytes_;
};

}  // namespace xlaunch::detail::xla::bytecode
