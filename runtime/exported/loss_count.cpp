#include "runtime/exported/loss_count.h"

#include <ATen/core/Reduction.h>

namespace xlaunch::detail::exported {
namespace {

/// Whether its result has the same denominator as its first operand.
bool passes_loss_on(const Node& node) {
  if (node.is("aten::mul") || node.is("aten::div")) return !node.operands[1].slot;
  return std::ranges::any_of(
      std::array{"aten::to", "aten::reshape", "aten::squeeze", "aten::unsqueeze", "aten::clone",
                 "aten::contiguous", "aten::mean", "aten::type_as"},
      [&](const char* name) { return node.is(name); });
}

bool is_mean_over_classes(const Node& node) {
  if (!node.is("aten::cross_entropy_loss") && !node.is("aten::nll_loss_nd") &&
      !node.is("aten::nll_loss"))
    return false;
  return node.argument("reduction")->constant == c10::IValue(std::int64_t{at::Reduction::Mean});
}

bool is_sum(const Program& program, const Operand& operand) {
  return std::ranges::any_of(program.nodes, [&](const Node& node) {
    return node.is("aten::sum") && node.results.front().slot == operand.slot;
  });
}

/// The denominator of such a loss, from its target, class weights and ignored class.
const NumberFunction kClassCount{
    3, [](c10::ArrayRef<c10::IValue> values) -> c10::IValue {
      const at::Tensor& target = values[0].toTensor();
      if (target.is_floating_point()) return {};  // probabilities, of which none is ignored
      const at::Tensor counts = target.ne(values[2].toInt());
      if (values[1].isNone()) return counts.sum();
      return values[1].toTensor().detach().take(target.mul(counts).to(at::kLong)).mul(counts).sum();
    }};

}  // namespace

void add_loss_count(Program& program, const Dataflow& flow) {
  std::optional<Slot> loss = program.outputs.empty() ? std::nullopt : program.outputs.front().slot;
  for (std::size_t index = program.nodes.size(); loss && index-- > 0;) {
    const Node& node = program.nodes[index];
    if (node.results.empty() || node.results.front().slot != loss) continue;
    if (is_mean_over_classes(node)) {
      Node count = call_function(
          program, node, &kClassCount,
          {*node.argument("target"), *node.argument("weight"), *node.argument("ignore_index")});
      program.loss_count = count.defines().front();
      program.nodes.insert(program.nodes.begin() + static_cast<std::ptrdiff_t>(index),
                           std::move(count));
      return;
    }
    // As in (losses * mask).sum() / mask.sum().
    const auto divisor = node.is("aten::div") ? node.operands[1].slot : std::nullopt;
    if (divisor && is_sum(program, node.operands[0]) && flow.sources_of(*divisor) != 0 &&
        (flow.sources_of(*divisor) & Dataflow::kParameters) == 0) {
      program.loss_count = divisor;
      return;
    }
    loss = passes_loss_on(node) ? node.operands.front().slot : std::nullopt;
  }
}

}  // namespace xlaunch::detail::exported
