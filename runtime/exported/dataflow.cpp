#include "runtime/exported/dataflow.h"

#include <numeric>

namespace xlaunch::detail::exported {
namespace {

/// The operand of which the node may return a view.
std::optional<Slot> viewed_by(const Node& node) {
  if (!node.op || node.operands.empty()) return std::nullopt;
  const auto& returns = node.op->schema().returns();
  const bool is_view = !returns.empty() && returns.front().alias_info() != nullptr;
  return is_view ? node.operands.front().slot : std::nullopt;
}

}  // namespace

bool reads_only_sizes(const Node& node) { return node.name().starts_with("aten::sym_"); }

Dataflow::Dataflow(const Program& program, const std::vector<bool>& floating)
    : bases_(program.slots), sources_(program.slots), state_(program.slots) {
  std::iota(bases_.begin(), bases_.end(), 0);
  for (const State& state : program.state) {
    state_[state.slot] = &state;
    if (state.kind == StateKind::kParameter) sources_[state.slot] = kParameters;
  }
  for (std::size_t index = 0; index < program.inputs.size(); ++index)
    sources_[program.inputs[index]] = floating[index] ? kFloatingInputs : kOtherInputs;
  for (const Node& node : program.nodes) {
    const unsigned sources = sources_of(node);
    const auto viewed = viewed_by(node);
    for (const Slot slot : node.defines()) {
      if (viewed) bases_[slot] = bases_[*viewed];
      sources_[bases_[slot]] |= sources;
    }
    for (const Slot base : changed_by(node)) sources_[base] |= sources;
  }
}

unsigned Dataflow::sources_of(const Node& node) const {
  unsigned sources = 0;
  if (reads_only_sizes(node)) return sources;
  for (const Slot slot : node.reads()) sources |= sources_of(slot);
  return sources;
}

std::vector<Slot> Dataflow::changed_by(const Node& node) const {
  std::vector<Slot> changed;
  for (std::size_t index = 0; node.op && index < node.operands.size(); ++index) {
    const c10::Argument& argument = node.op->schema().arguments()[index];
    // Batch norm's schema does not admit to it.
    if (!argument.name().starts_with("running_") &&
        (argument.alias_info() == nullptr || !argument.alias_info()->isWrite()))
      continue;
    for (const Slot slot : node.operands[index].slots()) changed.push_back(bases_[slot]);
  }
  return changed;
}

void free_after_last_use(Program& program) {
  std::vector<bool> is_used_later(program.slots);
  for (const Operand& output : program.outputs) {
    if (output.slot) is_used_later[*output.slot] = true;
  }
  for (const LossTerm& term : program.loss_terms) {
    if (term.count) is_used_later[*term.count] = true;
    if (term.labels) is_used_later[*term.labels] = true;
  }
  is_used_later[kDeviceSlot] = true;
  for (Node& node : program.nodes | std::views::reverse) {
    for (const auto& slots : {node.defines(), node.reads()}) {
      for (const Slot slot : slots) {
        if (!is_used_later[slot]) node.frees.push_back(slot);
        is_used_later[slot] = true;
      }
    }
  }
}

}  // namespace xlaunch::detail::exported
