#include "runtime/exported/modes.h"

#include "lib/base/text.h"

namespace xlaunch::detail::exported {
namespace {

/// The argument that Python sets from the module's mode, if the node has one.
Operand* training_flag(Node& node) {
  // A norm without statistics uses the batch's in either mode.
  const Operand* statistics = node.argument("running_mean");
  if (node.name().find("_norm") != std::string_view::npos &&
      (statistics == nullptr || !statistics->slot))
    return nullptr;
  for (const char* flag : {"train", "training", "use_input_stats"}) {
    Operand* found = node.argument(flag);
    if (found != nullptr && found->constant.isBool()) return found;
  }
  return nullptr;
}

/// Attention has no flag: Python gives it a probability of 0 in eval mode.
Operand* active_dropout(Node& node) {
  Operand* found = node.argument("dropout_p");
  const bool is_active =
      found != nullptr && found->constant.isDouble() && found->constant.toDouble() > 0;
  return is_active ? found : nullptr;
}

bool shows_training(Node& node) {
  const Operand* flag = training_flag(node);
  return (flag != nullptr && flag->constant.toBool()) || active_dropout(node) != nullptr;
}

bool shows_eval(Node& node) {
  const Operand* flag = training_flag(node);
  return (flag != nullptr && !flag->constant.toBool()) || node.name().ends_with("_no_training");
}

/// The buffer that the node changes, other than as a norm's statistics.
const State* changed_buffer(const Node& node, const Dataflow& flow) {
  if (node.argument("running_mean") != nullptr) return nullptr;
  for (const Slot base : flow.changed_by(node)) {
    const State* state = flow.state_in(base);
    if (state != nullptr && state->kind != StateKind::kParameter) return state;
  }
  return nullptr;
}

bool draws_random_numbers(Node& node) {
  return node.op && node.op->hasTag(at::Tag::nondeterministic_seeded) &&
         training_flag(node) == nullptr && node.argument("dropout_p") == nullptr;
}

/// Python checks this before it calls the operator, which would make the variance NaN.
c10::IValue check_batch_norm(c10::ArrayRef<c10::IValue> values) {
  const at::Tensor& input = values[0].toTensor();
  TORCH_CHECK(
      !values[1].toBool() || input.numel() != input.size(1),
      "batch norm needs more than 1 value for each channel in training, but this rank has ",
      input.sizes(),
      "; choose a batch size that leaves each rank two samples, in an epoch's last batch too");
  return {};
}

const NumberFunction kCheckBatchNorm{2, check_batch_norm};

Slot mode_of(const Node& node, Program& program) {
  const auto [found, is_new] =
      program.modes.try_emplace(node.call == nullptr ? "" : node.call->name);
  if (is_new) found->second = program.new_slot();
  return found->second;
}

RefusedMode refuse_eval(const Node& node, const std::string& action, Program& program) {
  return {mode_of(node, program), false,
          concat("it cannot run in eval mode: ", node.describe(), ' ', action,
                 ", and the export does not tell whether Python does that only in training. Export "
                 "the model again after model.eval(), and load the trained weights into that")};
}

}  // namespace

Modes follow_modes(Program& program, const Dataflow& flow) {
  Modes modes;
  modes.starts_in_training = std::ranges::any_of(program.nodes, shows_training) ||
                             std::ranges::none_of(program.nodes, shows_eval);
  if (!modes.starts_in_training) {
    modes.refused.push_back({mode_of({}, program), true,
                             "it was exported in eval mode, which leaves out what only training "
                             "does; call model.train() before torch.export.export"});
    for (Node& node : program.nodes) {
      if (shows_eval(node))
        modes.refused.push_back({mode_of(node, program), true, modes.refused.front().message});
    }
    return modes;
  }

  std::vector<Node> nodes;
  for (Node& node : program.nodes) {
    const State* buffer = changed_buffer(node, flow);
    if (buffer != nullptr && buffer->name.ends_with("num_batches_tracked") &&
        node.is("aten::add_") && !node.context.condition) {
      node.context.condition = mode_of(node, program);
    } else if (buffer != nullptr) {
      modes.refused.push_back(refuse_eval(node, "changes " + quote(buffer->name), program));
    } else if (draws_random_numbers(node)) {
      modes.refused.push_back(refuse_eval(node, "draws random numbers", program));
    } else if (Operand* probability = active_dropout(node)) {
      nodes.push_back(
          call_function(program, node, find_number_function("ite"),
                        {Operand::in(mode_of(node, program)), *probability, Operand::of(0.0)}));
      *probability = Operand::in(nodes.back().defines().front());
    } else if (shows_training(node)) {
      *training_flag(node) = Operand::in(mode_of(node, program));
    }
    if (node.is("aten::batch_norm")) {
      nodes.push_back(call_function(program, node, &kCheckBatchNorm,
                                    {*node.argument("input"), *node.argument("training")}));
    }
    nodes.push_back(std::move(node));
  }
  program.nodes = std::move(nodes);
  return modes;
}

}  // namespace xlaunch::detail::exported
