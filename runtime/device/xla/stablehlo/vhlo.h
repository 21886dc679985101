#pragma once

#include "runtime/device/xla/graph/node.h"
#include "runtime/device/xla/stablehlo/bytecode.h"

namespace xlaunch::detail::xla {

using bytecode::AttributeId;
using bytecode::Block;
using bytecode::Property;
using bytecode::TypeId;
using bytecode::ValueId;

/// The types and attributes of VHLO, the versioned form of StableHLO. Their encodings never change.
class Vhlo {
 public:
  bytecode::File& file() { return file_; }

  TypeId tensor(Type element, DimsRef shape = {});

  AttributeId boolean(bool value);
  AttributeId integer(std::int64_t value, Type type = Type::Long);
  AttributeId string(std::string_view text);
  AttributeId array(c10::ArrayRef<AttributeId> elements);
  AttributeId dictionary(c10::ArrayRef<Property> entries);
  AttributeId function_type(c10::ArrayRef<TypeId> inputs, c10::ArrayRef<TypeId> results);

  // Tensors.
  AttributeId scalar(Type type, std::uint64_t bits);
  AttributeId integers(DimsRef values);
  AttributeId integers(DimsRef values, DimsRef shape);
  AttributeId all_false(std::int64_t count);

  // Enumerations.
  AttributeId comparison_direction(Comparison comparison);
  AttributeId comparison_type(Type compared);
  /// Such that no device rounds operands of this type to a narrower one.
  AttributeId precision(Type type);
  AttributeId three_fry();

 private:
  TypeId element(Type type);
  AttributeId dense(Type type, DimsRef shape, std::string_view data);

  bytecode::File file_{"vhlo"};
};

}  // namespace xlaunch::detail::xla
