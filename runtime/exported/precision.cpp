#include "runtime/exported/precision.h"

#include <cfloat>

namespace xlaunch::detail::exported {
namespace {

/// From a tensor, and fp32's least or greatest number.
c10::IValue limit_for(c10::ArrayRef<c10::IValue> values) {
  const at::ScalarType type = values[0].toTensor().scalar_type();
  if (type != at::kHalf && type != at::kBFloat16) return values[1];
  const float most = type == at::kHalf
                         ? static_cast<float>(std::numeric_limits<at::Half>::max())
                         : static_cast<float>(std::numeric_limits<at::BFloat16>::max());
  return std::copysign(static_cast<double>(most), values[1].toDouble());
}

const NumberFunction kLimitFor{2, limit_for};

bool is_fp32_limit(const Operand& operand) {
  return operand.constant.isDouble() && std::abs(operand.constant.toDouble()) == FLT_MAX;
}

/// What an operator such as index_put_ writes into its first tensor, whose type it must have.
Operand* written_values(Node& node) {
  const std::string_view name = node.name();
  if (!name.starts_with("aten::index_") && name.find("scatter") == std::string_view::npos)
    return nullptr;
  for (const char* argument : {"values", "source", "src"}) {
    Operand* found = node.argument(argument);
    if (found != nullptr && found->slot && found->conversion == Operand::Conversion::kNone)
      return found;
  }
  return nullptr;
}

}  // namespace

void keep_tables_precise(Program& program, const Dataflow& flow) {
  for (Node& node : program.nodes) {
    if (node.op && !node.context.autocast &&
        (flow.sources_of(node) & (Dataflow::kParameters | Dataflow::kFloatingInputs)) == 0)
      node.context.autocast = AutocastState();
  }
}

void follow_types(Program& program) {
  std::vector<Node> nodes;
  const auto replace = [&](Operand& operand, Node source) {
    operand = Operand::in(nodes.emplace_back(std::move(source)).defines().front());
  };
  for (Node& node : program.nodes) {
    const Operand* self = node.argument("self");
    const Operand* type = node.argument("dtype");
    if (self != nullptr && self->slot && (type == nullptr || type->constant.isNone())) {
      for (Operand& operand : node.operands) {
        if (is_fp32_limit(operand))
          replace(operand, call_function(program, node, &kLimitFor, {*self, operand}));
      }
      if (Operand* values = written_values(node))
        replace(*values, call_operator(program, node, "aten::type_as", "", {*values, *self}));
    }
    nodes.push_back(std::move(node));
  }
  program.nodes = std::move(nodes);
}

}  // namespace xlaunch::detail::exported
