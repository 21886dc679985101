#include "runtime/exported/program.h"

#include <ATen/ScalarOps.h>

#include "lib/base/text.h"

namespace xlaunch::detail::exported {

c10::IValue Operand::evaluate(const Values& values) const {
  if (item_type) {
    c10::List<c10::IValue> list(item_type);
    list.reserve(items.size());
    for (const Operand& item : items) list.push_back(item.evaluate(values));
    return list;
  }
  const c10::IValue& value = slot ? values[*slot] : constant;
  switch (conversion) {
    case Conversion::kToTensor:  // a wrapped number does not widen a tensor's type
      return at::native::wrapped_scalar_tensor(value.toScalar());
    case Conversion::kToFloat:
      return as_double(value);
    case Conversion::kToInteger:
      return as_integer(value);
    case Conversion::kNone:
      break;
  }
  return value;
}

std::vector<Slot> Operand::slots() const {
  std::vector<Slot> found;
  if (slot) found.push_back(*slot);
  for (const Operand& item : items) std::ranges::copy(item.slots(), std::back_inserter(found));
  return found;
}

const Operand* Node::argument(std::string_view name) const {
  const auto index = op ? op->schema().argumentIndexWithName(name) : std::nullopt;
  return index ? &operands[*index] : nullptr;
}

Operand* Node::argument(std::string_view name) {
  const Operand* found = std::as_const(*this).argument(name);
  return found == nullptr ? nullptr : &operands[found - operands.data()];
}

std::string_view Node::name() const { return op ? op->schema().name() : std::string_view(); }

std::vector<Slot> Node::reads() const {
  std::vector<Slot> found;
  if (context.condition) found.push_back(*context.condition);
  for (const Operand& operand : operands)
    std::ranges::copy(operand.slots(), std::back_inserter(found));
  return found;
}

std::vector<Slot> Node::defines() const {
  std::vector<Slot> found;
  for (const Result& result : results) {
    if (result.slot) found.push_back(*result.slot);
    std::ranges::copy(result.items, std::back_inserter(found));
  }
  return found;
}

std::string Node::describe() const {
  return (op ? op->schema().name() + " in " : "") + describe_module(call);
}

Node call_function(Program& program, const Node& beside, const NumberFunction* function,
                   std::vector<Operand> operands) {
  return {.function = function,
          .operands = std::move(operands),
          .results = {{program.new_slot()}},
          .context = beside.context,
          .call = beside.call};
}

Node call_operator(Program& program, const Node& beside, const char* name, const char* overload,
                   std::vector<Operand> operands) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  for (const c10::Argument& argument : op.schema().arguments() | std::views::drop(operands.size()))
    operands.push_back(Operand::of(argument.default_value().value_or(c10::IValue())));
  Node node = call_function(program, beside, nullptr, std::move(operands));
  node.op = op;
  return node;
}

std::string describe_module(const ModuleCall* call) {
  return call == nullptr || call->name.empty() ? "the model" : quote(call->name);
}

}  // namespace xlaunch::detail::exported
