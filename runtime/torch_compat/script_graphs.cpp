#include "runtime/torch_compat/script_graphs.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>

namespace xlaunch::detail {
namespace {

/// Without those that only building, saving or loading the module calls.
std::set<torch::jit::GraphFunction*> functions_of(const torch::jit::Module& script) {
  std::set<torch::jit::GraphFunction*> functions;
  for (const torch::jit::Module& module : script.modules()) {
    const c10::ClassTypePtr type = module.type();
    for (const auto& listed :
         {type->methods(), type->getForwardPreHooks(), type->getForwardHooks()}) {
      for (torch::jit::Function* function : listed) {
        const std::string& name = function->name();
        if (name != "__init__" && name != "__getstate__" && name != "__setstate__")
          functions.insert(torch::jit::tryToGraphFunction(*function));
      }
    }
  }
  functions.erase(nullptr);
  return functions;
}

void note_effects(const torch::jit::Block& block, ScriptEffects& effects) {
  for (const torch::jit::Node* node : block.nodes()) {
    if (node->kind() == c10::prim::SetAttr)
      effects.assigned.emplace(node->input(0)->type().get(), node->s(c10::attr::name));
    effects.forks = effects.forks || node->kind() == c10::prim::fork;
    for (const torch::jit::Block* inner : node->blocks()) note_effects(*inner, effects);
  }
}

/// With what it calls inlined, and none of the casts that the JIT adds under autocast.
std::shared_ptr<torch::jit::Graph> flat_graph(torch::jit::GraphFunction& function) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  function.ensure_defined();
  auto graph = function.optimized_graph()->copy();
  torch::jit::Inline(*graph);
  return graph;
}

}  // namespace

ScriptEffects effects_of(const torch::jit::Module& script) {
  ScriptEffects effects;
  for (torch::jit::GraphFunction* function : functions_of(script))
    note_effects(*flat_graph(*function)->block(), effects);
  return effects;
}

void run_unoptimized(const torch::jit::Module& script) {
  for (torch::jit::GraphFunction* function : functions_of(script)) {
    const auto graph = flat_graph(*function);
    function->_set_ignore_amp(true);  // which leaves it one executor, whatever autocast's state
    function->get_executor() = torch::jit::GraphExecutor(graph, function->name(),
                                                         torch::jit::ExecutorExecutionMode::SIMPLE);
  }
}

}  // namespace xlaunch::detail
