#pragma once

#include <ATen/core/ivalue.h>

#include "xlaunch/detail/module_pointer.h"
#include "xlaunch/model.h"

namespace xlaunch {

/// A prepared TorchScript module. Its methods run operator by operator from now on, without fusion.
template <>
class Model<torch::jit::Module> : public ModelBase {
 public:
  Model(const std::shared_ptr<detail::Job>& job, std::shared_ptr<torch::jit::Module> script,
        const DdpOptions& options);

  /// The script's `forward`, inside `scope()`. The tensors in its result are fp32.
  c10::IValue operator()(std::vector<c10::IValue> arguments) const;
  template <typename... Arguments>
  c10::IValue operator()(Arguments&&... arguments) const {
    return (*this)(std::vector<c10::IValue>{c10::IValue(std::forward<Arguments>(arguments))...});
  }

  /// The script itself, for `model->eval()` and the like. This enters no scope.
  torch::jit::Module* operator->() const { return script_.get(); }
  torch::jit::Module& operator*() const { return *script_; }

 private:
  std::shared_ptr<torch::jit::Module> script_;
};

}  // namespace xlaunch
