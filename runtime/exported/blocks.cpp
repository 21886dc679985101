#include "runtime/exported/blocks.h"

#include <set>
#include <span>

#include "lib/base/text.h"

namespace xlaunch::detail::exported {
namespace {

std::string short_class(const ModuleCall& call) {
  return call.python_class.substr(call.python_class.rfind('.') + 1);
}

bool matches(const ModuleCall& call, const std::string& pattern) {
  return pattern == short_class(call) || pattern == call.python_class ||
         std::ranges::equal(split(pattern, '.'), split(call.name, '.'),
                            [](const std::string& wanted, const std::string& part) {
                              return wanted == "*" || wanted == part;
                            });
}

const ModuleCall* outermost_match(const ModuleCall* call,
                                  const std::vector<std::string>& patterns) {
  const ModuleCall* found = nullptr;
  for (; call != nullptr; call = call->caller) {
    if (std::ranges::any_of(patterns, [&](const auto& one) { return matches(*call, one); }))
      found = call;
  }
  return found;
}

void require_match(const Program& program, const std::string& pattern) {
  std::set<std::string> classes;
  for (const auto& [stack, call] : program.calls) {
    if (matches(call, pattern)) return;
    classes.insert(short_class(call));
  }
  throw std::invalid_argument(
      concat("it has no module ", quote(pattern),
             " to recompute; give a module's name, or one of its classes: ", join(classes, ", ")));
}

Block describe_block(const Program& program, const Dataflow& flow, std::size_t begin,
                     std::size_t end) {
  std::set<Slot> made;
  std::set<Slot> activations;
  std::set<Slot> state{kDeviceSlot};
  std::set<Slot> changed;
  std::set<Slot> freed;
  for (const Node& node : std::span(program.nodes).subspan(begin, end - begin)) {
    for (const Slot slot : node.reads()) {
      if (!made.contains(slot)) (flow.state_in(slot) != nullptr ? state : activations).insert(slot);
    }
    for (const Slot base : flow.changed_by(node)) {
      if (made.contains(base)) continue;
      const State* held = state.contains(base) ? flow.state_in(base) : nullptr;
      if (held == nullptr || held->kind == StateKind::kParameter) {
        throw std::invalid_argument(
            concat(node.describe(),
                   " changes a block's input or weight in place, so the block "
                   "cannot run again; recompute a larger or another block"));
      }
      changed.insert(base);
    }
    std::ranges::copy(node.defines(), std::inserter(made, made.end()));
    freed.insert(node.frees.begin(), node.frees.end());
  }
  std::erase_if(made, [&](Slot slot) { return freed.contains(slot); });
  const auto list = [](const std::set<Slot>& set) { return std::vector(set.begin(), set.end()); };
  return {begin, end, list(activations), list(state), list(changed), list(made)};
}

}  // namespace

void plan_blocks(Program& program, const Dataflow& flow, const std::vector<std::string>& patterns) {
  if (patterns.empty()) return;
  for (const std::string& pattern : patterns) require_match(program, pattern);
  const std::vector<Node>& nodes = program.nodes;
  for (std::size_t begin = 0, end = 0; begin < nodes.size(); begin = end) {
    const ModuleCall* call = outermost_match(nodes[begin].call, patterns);
    end = begin + 1;
    if (call == nullptr) continue;
    // Nodes that export has added belong to no module.
    for (std::size_t next = end; next < nodes.size(); ++next) {
      if (nodes[next].call == nullptr) continue;
      if (outermost_match(nodes[next].call, patterns) != call) break;
      end = next + 1;
    }
    program.blocks.push_back(describe_block(program, flow, begin, end));
  }
}

}  // namespace xlaunch::detail::exported
