#include "runtime/exported/loss_count.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/Reduction.h>

#include <atomic>
#include <iostream>

namespace xlaunch::detail::exported {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

/// Of a mean over classes, from its target, class weights and ignored class.
c10::IValue count_classes(Arguments values) {
  const at::Tensor& target = values[0].toTensor();
  if (target.is_floating_point()) return {};  // probabilities, of which none is ignored
  const at::Tensor counts = target.ne(values[2].toInt());
  if (values[1].isNone()) return counts.sum();
  return values[1].toTensor().detach().take(target.mul(counts).to(at::kLong)).mul(counts).sum();
}

const NumberFunction kClassCount{3, count_classes};
const NumberFunction kElementCount{
    1, [](Arguments values) { return c10::IValue(values[0].toTensor().numel()); }};

bool is_any_of(const Node& node, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return node.is("aten::" + name) || node.is("aten::" + name + '_');
  });
}

bool reduces_by(const Node& node, std::int64_t kind) {
  const Operand* reduction = node.argument("reduction");
  return reduction != nullptr && reduction->constant == c10::IValue(kind);
}

/// Whether its result has the same denominator as its first operand.
bool passes_loss_on(const Node& node) {
  if (is_any_of(node, {"mul", "div"})) return !node.operands[1].slot;
  return is_any_of(node, {"to", "reshape", "squeeze", "unsqueeze", "clone", "contiguous", "mean",
                          "type_as", "neg"});
}

/// Walks back from the loss, through its sums and constant factors.
class TermFinder {
 public:
  TermFinder(Program& program, const Dataflow& flow) : program_(program), flow_(flow) {}

  void find(Slot loss) {
    constexpr std::size_t kMaxTerms = 64;
    open_ = {{loss, program_.nodes.size()}};
    while (!open_.empty() && program_.loss_terms.size() < kMaxTerms) {
      const auto [slot, before] = open_.back();
      open_.pop_back();
      const auto index = last_writer(slot, before);
      if (!index || !(add_term(*index) || follow(*index))) program_.loss_terms.emplace_back();
    }
    if (!open_.empty()) program_.loss_terms.clear();
    for (auto& [index, node] : added_ | std::views::reverse)
      program_.nodes.insert(program_.nodes.begin() + static_cast<std::ptrdiff_t>(index),
                            std::move(node));
  }

 private:
  [[nodiscard]] std::optional<std::size_t> last_writer(std::optional<Slot> slot,
                                                       std::size_t before) const {
    while (slot && before-- > 0) {
      const Node& node = program_.nodes[before];
      if (node.results.empty()) continue;
      const Result& result = node.results.front();
      const bool is_in_place = !result.slot && result.items.empty() && !node.operands.empty();
      if ((is_in_place ? node.operands.front().slot : result.slot) == slot) return before;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_sum(std::size_t index) const {
    const auto writer = last_writer(program_.nodes[index].operands.front().slot, index);
    if (!writer) return false;
    const Node& node = program_.nodes[*writer];
    return node.is("aten::sum") || reduces_by(node, at::Reduction::Sum);
  }

  Slot count_before(std::size_t index, const NumberFunction& count, std::vector<Operand> operands) {
    Node node = call_function(program_, program_.nodes[index], &count, std::move(operands));
    return added_.emplace(index, std::move(node))->second.defines().front();
  }

  bool add_term(std::size_t index) {
    const Node& node = program_.nodes[index];
    const bool is_mean = reduces_by(node, at::Reduction::Mean);
    if (is_mean && is_any_of(node, {"cross_entropy_loss", "nll_loss_nd", "nll_loss"})) {
      const Operand& target = *node.argument("target");
      program_.loss_terms.push_back(
          {count_before(index, kClassCount,
                        {target, *node.argument("weight"), *node.argument("ignore_index")}),
           count_before(index, kElementCount, {target})});
      return true;
    }
    // As in losses[mask].mean().
    if (is_mean || (node.is("aten::mean") && node.argument("dim") == nullptr)) {
      const Operand& items = node.operands.front();
      if (!items.slot || !program_.sized_by_data.contains(*items.slot)) return false;
      program_.loss_terms.push_back({count_before(index, kElementCount, {items})});
      return true;
    }
    // As in (losses * mask).sum() / mask.sum().
    const auto divisor = is_any_of(node, {"div"}) ? node.operands[1].slot : std::nullopt;
    if (!divisor || !is_sum(index)) return false;
    const unsigned sources = flow_.sources_of(*divisor);
    if (sources == 0 || (sources & Dataflow::kParameters) != 0) return false;
    program_.loss_terms.push_back({divisor});
    return true;
  }

  bool follow(std::size_t index) {
    const Node& node = program_.nodes[index];
    const bool is_addition = is_any_of(node, {"add", "sub"});
    if (!is_addition && !passes_loss_on(node)) return false;
    for (const Operand& operand : node.operands | std::views::take(is_addition ? 2 : 1)) {
      if (operand.slot) open_.emplace_back(*operand.slot, index);
    }
    return true;
  }

  Program& program_;
  const Dataflow& flow_;
  std::vector<std::pair<Slot, std::size_t>> open_;  // a value, and the node that uses it
  std::multimap<std::size_t, Node> added_;          // before which node
};

at::Tensor number_in(const Values& values, std::optional<Slot> slot) {
  const c10::IValue value = slot ? values[*slot] : c10::IValue();
  if (value.isScalar()) return at::scalar_to_tensor(value.toScalar());
  // A divisor with dimensions is one for each sample.
  return value.isTensor() && value.toTensor().dim() == 0 ? value.toTensor() : at::Tensor();
}

}  // namespace

void add_loss_terms(Program& program, const Dataflow& flow) {
  if (program.outputs.empty()) return;
  if (const auto loss = program.outputs.front().slot) TermFinder(program, flow).find(*loss);
}

std::vector<TermCount> read_loss_terms(const Program& program, const Values& values) {
  std::vector<TermCount> terms;
  terms.reserve(program.loss_terms.size());
  for (const LossTerm& term : program.loss_terms)
    terms.emplace_back(number_in(values, term.count), number_in(values, term.labels));
  return terms;
}

std::optional<double> count_of(const std::vector<TermCount>& terms) {
  std::vector<double> counts;
  bool leaves_items_out = false;
  for (const auto& [count, labels] : terms) {
    if (!count.defined()) continue;
    counts.push_back(std::abs(count.item<double>()));
    leaves_items_out |= !labels.defined() || labels.item<double>() != counts.back();
  }
  if (counts.empty()) return std::nullopt;
  const bool counts_all = counts.size() == terms.size();
  const auto [least, most] = std::ranges::minmax(counts);
  static std::atomic_flag has_warned;
  if (leaves_items_out && (!counts_all || least != most) && !has_warned.test_and_set()) {
    std::cerr << "xlaunch: warning: the exported model's loss adds terms that are means over "
                 "different numbers of labels, so the result depends on how a batch is shared "
                 "out, and a share without a term's labels gives NaN; have it return the terms "
                 "as sums, each divided by a constant and by the batch's size\n";
  }
  return counts_all ? std::optional(most) : std::nullopt;
}

}  // namespace xlaunch::detail::exported
