#pragma once

#include "lib/base/json.h"
#include "runtime/exported/program.h"

namespace xlaunch::detail::exported {

/// The values of one graph, by their names in it.
using Names = std::unordered_map<std::string, Slot>;

/// The name in an argument that is one tensor or one size, if it has any.
std::optional<std::string> name_in(const json::Value& argument);

/// Turns a graph's arguments into operands. Throws Unsupported, and json::Error for a wrong type.
class OperandReader {
 public:
  /// Tensors made on the type of device that the export ran on are to go to the rank's.
  OperandReader(const Names& names, const std::string& export_device)
      : names_(names), export_device_(export_device) {}

  /// A tensor, a number, a None or another constant, as it is.
  [[nodiscard]] Operand read(const json::Value& argument) const;
  /// With the items of each list in its place.
  [[nodiscard]] std::vector<Operand> read_flat(c10::ArrayRef<json::Value> arguments) const;
  /// One operand for each of the operator's arguments, in the type that it takes.
  [[nodiscard]] std::vector<Operand> read_call(const c10::FunctionSchema& schema,
                                               const json::Array& inputs) const;

 private:
  [[nodiscard]] Operand read_as(const json::Value& argument, c10::TypePtr type,
                                std::size_t repeats) const;

  const Names& names_;
  const std::string& export_device_;
};

/// Each item of a list as an argument of its own, or nothing if it is no list.
std::optional<json::Array> items_in(const json::Value& argument);

}  // namespace xlaunch::detail::exported
