#include "runtime/exported/interpreter.h"

#include <ATen/core/grad_mode.h>

#include "lib/base/text.h"
#include "xlaunch/recompute.h"

namespace xlaunch::detail::exported {
namespace {

void call(const Node& node, Values& values, Values& stack) {
  for (const Operand& operand : node.operands) stack.push_back(operand.evaluate(values));
  if (node.op) {
    node.op->callBoxed(stack);
  } else {
    stack = {node.function->call(stack)};
  }
  for (std::size_t index = 0; index < node.results.size(); ++index) {
    const Result& result = node.results[index];
    if (result.slot) values[*result.slot] = std::move(stack[index]);
    if (result.items.empty()) continue;
    const auto items = stack[index].toListRef();
    TORCH_CHECK(items.size() == result.items.size(), "it gave ", items.size(),
                " tensors, and at export ", result.items.size(),
                "; a size that decides their number cannot be dynamic");
    for (std::size_t item = 0; item < items.size(); ++item)
      values[result.items[item]] = items[item];
  }
  stack.clear();
}

void call_in_context(const Node& node, Values& values, Values& stack) {
  const Context& context = node.context;
  if (context.condition) {
    const c10::IValue& condition = values[*context.condition];
    if (!condition.isBool() || !condition.toBool()) return;
  }
  std::optional<at::AutoGradMode> gradients;
  if (context.has_gradients) gradients.emplace(*context.has_gradients);
  if (!context.autocast) {
    call(node, values, stack);
    return;
  }
  AutocastState autocast = *context.autocast;
  autocast.device = values[kDeviceSlot].toDevice().type();
  const Scope entered = autocast.impose();
  call(node, values, stack);
}

void free_values(const Node& node, Values& values) {
  for (const Slot slot : node.frees) values[slot] = {};
}

void run_nodes(const Program& program, std::size_t begin, std::size_t end, Values& values) {
  Values stack;
  for (std::size_t index = begin; index < end; ++index) {
    const Node& node = program.nodes[index];
    try {
      call_in_context(node, values, stack);
    } catch (c10::Error& error) {
      error.add_context("while the exported model ran " + node.describe());
      throw;
    } catch (const std::runtime_error& error) {
      if (typeid(error) != typeid(std::runtime_error)) throw;  // callers tell ours by their types
      throw std::runtime_error(
          concat(error.what(), "\n  while the exported model ran ", node.describe()));
    }
    free_values(node, values);
  }
}

/// One call of a block. It holds no activation, as `recompute` hands those in.
class BlockCall {
 public:
  BlockCall(std::shared_ptr<const Program> program, const Block& block, const Values& values)
      : program_(std::move(program)), block_(block) {
    for (const Slot slot : block.state) fixed_.emplace_back(slot, values[slot]);
    for (const Slot slot : block.activations) {
      if (values[slot].isTensor()) {
        arguments.push_back(slot);
      } else {
        fixed_.emplace_back(slot, values[slot]);
      }
    }
    for (const Slot slot : block.changed_buffers)
      buffers_before_.emplace_back(slot, values[slot].toTensor().clone());
  }

  TensorList run(const TensorList& tensors) {
    Values values(program_->slots);
    for (const auto& [slot, value] : fixed_) values[slot] = value;
    for (std::size_t index = 0; index < tensors.size(); ++index)
      values[arguments[index]] = tensors[index];
    // So that a norm's statistics are updated once.
    if (std::exchange(has_run_, true)) {
      for (const auto& [slot, before] : buffers_before_) values[slot] = before.clone();
    }
    run_nodes(*program_, block_.begin, block_.end, values);
    TensorList returned;
    results.clear();
    other_results.clear();
    for (const Slot slot : block_.outputs) {
      if (values[slot].isTensor() && values[slot].toTensor().defined()) {
        results.push_back(slot);
        returned.push_back(values[slot].toTensor());
      } else {
        other_results.emplace_back(slot, values[slot]);
      }
    }
    return returned;
  }

  std::vector<Slot> arguments;  // of `run`
  std::vector<Slot> results;
  std::vector<std::pair<Slot, c10::IValue>> other_results;

 private:
  std::shared_ptr<const Program> program_;
  const Block& block_;
  std::vector<std::pair<Slot, c10::IValue>> fixed_;
  std::vector<std::pair<Slot, at::Tensor>> buffers_before_;
  bool has_run_ = false;
};

void run_block(const std::shared_ptr<const Program>& program, const Block& block, Values& values) {
  const auto block_call = std::make_shared<BlockCall>(program, block, values);
  TensorList arguments;
  for (const Slot slot : block_call->arguments) arguments.push_back(values[slot].toTensor());
  const TensorList results = recompute_tensors(
      [block_call](const TensorList& tensors) { return block_call->run(tensors); }, arguments);
  for (std::size_t index = 0; index < results.size(); ++index)
    values[block_call->results[index]] = results[index];
  for (const auto& [slot, value] : block_call->other_results) values[slot] = value;
  for (std::size_t index = block.begin; index < block.end; ++index)
    free_values(program->nodes[index], values);
}

}  // namespace

void interpret(const std::shared_ptr<const Program>& program, Values& values) {
  std::size_t next = 0;
  for (const Block& block : program->blocks) {
    if (!at::GradMode::is_enabled()) break;
    run_nodes(*program, next, block.begin, values);
    run_block(program, block, values);
    next = block.end;
  }
  run_nodes(*program, next, program->nodes.size(), values);
}

}  // namespace xlaunch::detail::exported
