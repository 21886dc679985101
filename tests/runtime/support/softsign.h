#pragma once

#include "tests/runtime/support/training.h"

/// A user's optimizer, with state of its own.
struct Softsign : optim::Optimizer, xlaunch::Elementwise {
  Softsign(const std::vector<optim::OptimizerParamGroup>& groups, const optim::SGDOptions& options)
      : Optimizer(groups, std::make_unique<optim::SGDOptions>(options)) {}
  Tensor step(LossClosure /*closure*/) override {
    const torch::NoGradGuard no_grad;
    for (auto& group : param_groups()) {
      for (const Tensor& p : group.params()) {
        if (!p.grad().defined()) continue;
        Tensor& mean = means[p.unsafeGetTensorImpl()];
        mean = mean.defined() ? mean * 0.8 + p.grad() : p.grad().clone();
        p.sub_(mean / (mean.abs() + 0.1), group.options().get_lr());
      }
    }
    return {};
  }
  [[nodiscard]] xlaunch::ParameterState state_of(const Tensor& p) const override {
    if (!means.contains(p.unsafeGetTensorImpl())) return {};
    return {.tensors = {{"mean", means.at(p.unsafeGetTensorImpl())}}};
  }
  void set_state(const Tensor& p, const xlaunch::ParameterState& state) override {
    if (!state.tensors.empty()) means[p.unsafeGetTensorImpl()] = state.tensors.at("mean");
  }

  std::map<void*, Tensor> means;
};
