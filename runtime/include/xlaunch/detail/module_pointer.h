// The forms in which a module may be given. Not part of the API.
#pragma once

#include <concepts>
#include <memory>
#include <set>
#include <string>

namespace torch::nn {
class Module;
}
namespace torch::jit {
struct Module;
}

namespace xlaunch::detail {

/// A second base for a module, at any depth. As in Python, `model.save` leaves these of its own
/// buffers out and `model.load` does not need them. Checkpoints keep them.
struct NonPersistentBuffers {
  std::set<std::string> non_persistent;
};

/// A module, a holder such as `torch::nn::Linear`, or a shared pointer, as a shared pointer.
template <typename Module>
  requires std::derived_from<Module, torch::nn::Module>
std::shared_ptr<Module> module_pointer(Module& module) {
  return {module.weak_from_this().lock(), &module};  // owns nothing if the module is on the stack
}
template <typename Module>
  requires std::derived_from<Module, torch::nn::Module>
std::shared_ptr<Module> module_pointer(const std::shared_ptr<Module>& module) {
  return module;
}
template <typename Holder>
  requires requires { typename Holder::ContainedType; }
auto module_pointer(const Holder& holder) {
  return holder.ptr();
}
/// A copy of a TorchScript module is another handle on it.
template <std::same_as<torch::jit::Module> Script>
std::shared_ptr<Script> module_pointer(const Script& script) {
  return std::make_shared<Script>(script);
}
template <std::same_as<torch::jit::Module> Script>
std::shared_ptr<Script> module_pointer(const std::shared_ptr<Script>& script) {
  return script;
}

template <typename T>
concept AnyModule = requires(T&& module) { module_pointer(std::forward<T>(module)); };

}  // namespace xlaunch::detail
