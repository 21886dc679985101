#pragma once

#include <torch/nn/module.h>

#include "runtime/torch_compat/script_graphs.h"
#include "xlaunch/model.h"

namespace xlaunch::detail {

/// A TorchScript module's tensors as a torch::nn::Module, which is all that the runtime knows.
///
/// The runtime tells buffers by their identity, but `self.mean = ...` puts a new tensor in the
/// script. So the mirror keeps one tensor for such a buffer, which takes each new value.
class ScriptMirror : public torch::nn::Module {
 public:
  /// Also moves to the device the script's tensors that are neither parameters nor buffers.
  ScriptMirror(const torch::jit::Module& script, const ScriptEffects& effects, c10::Device device);

  [[nodiscard]] bool is_training() const noexcept override { return script_.is_training(); }

  /// Takes what has been assigned to the script's buffers since the last call. Throws if the
  /// program has replaced anything else, as the mirror would go on with the old one.
  void refresh();
  /// The scope that `enter` gives, in which the script has aliases of those buffers: a graph that
  /// has saved one must not see its next value.
  Scope lend_buffers(const std::function<Scope()>& enter);

 private:
  struct AssignedBuffer {
    void take();
    void lend();
    void give(const at::Tensor& value);

    torch::jit::Module holder;
    std::string name;
    at::Tensor tensor;
    at::Tensor history;  // the last value, if gradients flow through it to an earlier pass
    at::Tensor given;    // what the script got last; any other tensor there is an assignment
  };
  /// A parameter, a child or a buffer that the script never assigns.
  struct FixedMember {
    torch::jit::Module holder;
    std::string name;
    c10::IValue value;
  };

  void take_buffers();
  void mirror(torch::jit::Module from, torch::nn::Module& into, const ScriptEffects& effects);

  torch::jit::Module script_;
  std::vector<AssignedBuffer> assigned_;
  std::vector<FixedMember> fixed_;
  int loans_ = 0;
};

}  // namespace xlaunch::detail
