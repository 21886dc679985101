#include "runtime/exported/operands.h"

#include "lib/base/text.h"
#include "runtime/exported/schema.h"

namespace xlaunch::detail::exported {
namespace {

using Conversion = Operand::Conversion;

/// What turns an argument with that tag into that type, if anything does.
std::optional<Conversion> conversion_to(c10::TypeKind type, std::string_view tag) {
  const bool is_bool = tag.ends_with("_bool");
  const bool is_whole = is_bool || tag.ends_with("_int");
  const bool is_real = is_whole || tag.ends_with("_float");
  const bool is_number = is_real || tag == "as_complex";
  const auto when = [](bool fits, Conversion conversion = Conversion::kNone) {
    return fits ? std::optional(conversion) : std::nullopt;
  };
  using enum c10::TypeKind;
  switch (type) {
    case TensorType:
      return is_number ? Conversion::kToTensor : when(tag.ends_with("_tensor"));
    case NumberType:
      return when(is_number);
    case FloatType:
      return when(is_real, Conversion::kToFloat);
    case IntType:
    case SymIntType:
      return when(is_whole, Conversion::kToInteger);
    case BoolType:
    case SymBoolType:
      return when(is_bool);
    case StringType:
      return when(tag == "as_string");
    case DeviceObjType:
      return when(tag == "as_device");
    case ScalarTypeType:
      return when(tag == "as_scalar_type");
    case LayoutType:
      return when(tag == "as_layout");
    case MemoryFormatType:
      return when(tag == "as_memory_format");
    default:
      return std::nullopt;
  }
}

/// Kernels take sizes as plain integers too.
c10::TypePtr boxed_type(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::SymIntType ? c10::IntType::get() : type;
}

Operand folded(const Operand& operand) {
  return operand.slots().empty() ? Operand::of(operand.evaluate({})) : operand;
}

}  // namespace

std::optional<std::string> name_in(const json::Value& argument) {
  const auto [tag, value] = Union(argument);
  if (tag == "as_tensor") return text_in(value, {"name"});
  if (tag == "as_optional_tensor") return name_in(value);
  if (tag.starts_with("as_sym_") && value.contains("as_name")) return text_in(value, {"as_name"});
  return std::nullopt;
}

std::optional<json::Array> items_in(const json::Value& argument) {
  static const std::map<std::string_view, std::string> kItemTags{
      {"as_tensors", "as_tensor"},     {"as_optional_tensors", ""},
      {"as_ints", "as_int"},           {"as_sym_ints", "as_sym_int"},
      {"as_floats", "as_float"},       {"as_sym_floats", "as_sym_float"},
      {"as_bools", "as_bool"},         {"as_sym_bools", "as_sym_bool"},
      {"as_strings", "as_string"},     {"as_int_lists", "as_ints"},
      {"as_float_lists", "as_floats"}, {"as_nested_tensors", "as_tensors"}};
  const auto [tag, value] = Union(argument);
  const auto item_tag = kItemTags.find(tag);
  if (item_tag == kItemTags.end()) return std::nullopt;
  json::Array items;
  for (const json::Value& item : list_in(value))
    items.push_back(item_tag->second.empty() ? item
                                             : json::Value(json::Object{{item_tag->second, item}}));
  return items;
}

Operand OperandReader::read(const json::Value& argument) const {
  if (const auto name = name_in(argument)) {
    const auto found = names_.find(*name);
    if (found == names_.end()) throw json::Error(quote(*name) + " is used before it is made");
    return Operand::in(found->second);
  }
  const auto [tag, value] = Union(argument);
  if (tag == "as_none") return {};
  if (tag == "as_int") return Operand::of(value.get<std::int64_t>());
  if (tag == "as_float") return Operand::of(read_float(value));
  if (tag == "as_bool") return Operand::of(value.get<bool>());
  if (tag == "as_string") return Operand::of(value.get<std::string>());
  if (tag == "as_scalar_type") return Operand::of(read_scalar_type(value));
  if (tag == "as_layout") return Operand::of(read_layout(value));
  if (tag == "as_memory_format") return Operand::of(read_memory_format(value));
  if (tag == "as_optional_tensor" || (tag.starts_with("as_sym_") && value.is_object()))
    return read(value);
  if (tag == "as_complex") {
    return Operand::of(
        c10::complex(read_float(field(value, {"real"})), read_float(field(value, {"imag"}))));
  }
  if (tag != "as_device") throw Unsupported("an argument of the kind " + quote(tag));
  const std::string device = text_in(value, {"type"});
  if (device == "cpu" && export_device_ != "cpu") return Operand::of(c10::Device(c10::kCPU));
  return Operand::in(kDeviceSlot);
}

std::vector<Operand> OperandReader::read_flat(c10::ArrayRef<json::Value> arguments) const {
  std::vector<Operand> operands;
  for (const json::Value& argument : arguments) {
    for (const json::Value& item : items_in(argument).value_or(json::Array{argument}))
      operands.push_back(read(item));
  }
  return operands;
}

Operand OperandReader::read_as(const json::Value& argument, c10::TypePtr type,
                               std::size_t repeats) const {
  const std::string_view tag = Union(argument).tag;
  if (const auto* optional = type->castRaw<c10::OptionalType>()) {
    if (tag == "as_none") return {};
    type = optional->getElementType();
  }
  if (const auto* list = type->castRaw<c10::ListType>()) {
    const auto items = items_in(argument);
    if (items || repeats > 0) {  // one number may stand for an int[2]
      Operand operand{.item_type = boxed_type(list->getElementType())};
      for (const json::Value& item : items.value_or(json::Array(repeats, argument)))
        operand.items.push_back(read_as(item, list->getElementType(), 0));
      return folded(operand);
    }
  }
  if (tag == "as_none" && type->kind() == c10::TypeKind::TensorType)
    return Operand::of(at::Tensor());
  const auto conversion = conversion_to(type->kind(), tag);
  if (!conversion) throw Unsupported(concat("an argument ", quote(tag), " for a ", type->str()));
  Operand operand = read(argument);
  operand.conversion = *conversion;
  return folded(operand);
}

std::vector<Operand> OperandReader::read_call(const c10::FunctionSchema& schema,
                                              const json::Array& inputs) const {
  std::map<std::string, const json::Value*> given;
  for (const json::Value& input : inputs) given[text_in(input, {"name"})] = &field(input, {"arg"});
  std::vector<Operand> operands;
  for (const c10::Argument& argument : schema.arguments()) {
    const auto& by_default = argument.default_value();
    if (const auto found = given.extract(argument.name())) {
      operands.push_back(read_as(*found.mapped(), argument.real_type(), argument.N().value_or(0)));
    } else if (by_default) {
      operands.push_back(Operand::of(*by_default));
    } else {
      throw json::Error(concat("a call of ", schema.name(), " lacks ", quote(argument.name())));
    }
  }
  if (!given.empty()) {
    throw Unsupported(concat("the argument ", quote(given.begin()->first), " of ", schema.name(),
                             ", which this libtorch lacks"));
  }
  return operands;
}

}  // namespace xlaunch::detail::exported
