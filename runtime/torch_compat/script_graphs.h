#pragma once

#include <torch/csrc/jit/api/module.h>

#include <set>

// What takes the graphs of a TorchScript module's methods, and of its children's.
namespace xlaunch::detail {

/// What a script's code may do.
struct ScriptEffects {
  [[nodiscard]] bool assigns(const torch::jit::Module& module, const std::string& name) const {
    return assigned.contains({module.type().get(), name});
  }

  std::set<std::pair<const c10::Type*, std::string>> assigned;
  bool forks = false;
};
ScriptEffects effects_of(const torch::jit::Module& script);

/// From now on each of its operators goes through the dispatcher, as a C++ module's does, even if
/// it has run before. A fused kernel would read a sharded parameter that has not been gathered, and
/// the JIT's own autocast has other rules than libtorch's.
void run_unoptimized(const torch::jit::Module& script);

}  // namespace xlaunch::detail
