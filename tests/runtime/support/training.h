// Small models and data sets for the training tests.
#pragma once

#include <torch/data/datasets/base.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "tests/runtime/support/support.h"

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

/// Rows of two tensors.
struct Rows : torch::data::datasets::Dataset<Rows> {
  Rows(Tensor all_inputs, Tensor all_targets)
      : inputs(std::move(all_inputs)), targets(std::move(all_targets)) {}

  torch::data::Example<> get(std::size_t index) override {
    return {inputs[static_cast<std::int64_t>(index)], targets[static_cast<std::int64_t>(index)]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return inputs.size(0); }

  Tensor inputs, targets;
};

/// Values that do not depend on any generator.
inline Tensor pattern(at::IntArrayRef shape, double salt = 0) {
  return (torch::arange(c10::multiply_integers(shape), torch::kDouble).square() * 0.37 + salt)
      .sin()
      .to(torch::kFloat)
      .view(shape);
}

/// From 4 numbers to 2. Any two start with the same weights.
struct Mlp : nn::Module {
  explicit Mlp(torch::Device device = torch::kCPU) {
    for (const Tensor& parameter : parameters())
      parameter.set_data(pattern(parameter.sizes(), 1).to(device) / 2);
  }
  Tensor forward(const Tensor& x, bool with_extra = false) {
    const Tensor hidden = first(x).tanh();
    return last(with_extra ? extra(hidden) : hidden);
  }

  nn::Linear first = register_module("first", nn::Linear(4, 6));
  nn::Linear extra = register_module("extra", nn::Linear(6, 6));
  nn::Linear last = register_module("last", nn::Linear(6, 2));
};

template <typename Module>
std::vector<Tensor> weights_of(const xlaunch::Model<Module>& model) {
  const auto whole = model.whole_parameters();
  std::vector<Tensor> copies;
  for (const Tensor& parameter : model->parameters()) copies.push_back(parameter.detach().clone());
  return copies;
}

template <typename Module>
std::vector<Tensor> gradients_of(const xlaunch::Model<Module>& model) {
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : model->parameters())
    gradients.push_back(model.gradient(parameter));
  return gradients;
}

inline std::vector<Tensor> plain_gradients(const nn::Module& module) {
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : module.parameters()) gradients.push_back(parameter.grad());
  return gradients;
}

/// Three rows that differ by rank and by `salt`.
inline Tensor input_of(const xlaunch::Runtime& runtime, int rank, int salt = 0) {
  return pattern({3, 4}, rank + 10 * salt).to(runtime.device());
}

inline Tensor all_inputs(const xlaunch::Runtime& runtime, int salt = 0) {
  std::vector<Tensor> inputs;
  while (std::ssize(inputs) < runtime.size())
    inputs.push_back(input_of(runtime, static_cast<int>(inputs.size()), salt));
  return torch::cat(inputs);
}

constexpr double kRounding = 2e-5;

/// A prepared Mlp with plain SGD, and an unprepared twin.
struct Bench {
  explicit Bench(const Settings& settings, const xlaunch::DdpOptions& options = {})
      : runtime(start(settings)), model(runtime->prepare(net, options)) {}

  [[nodiscard]] Tensor loss(int salt = 0, bool with_extra = false) const {
    return model(input_of(*runtime, runtime->rank(), salt), with_extra).square().mean();
  }
  /// Adds that rank's part of the mean over ranks to the twin's gradients.
  void plain_backward(int rank, int salt = 0, bool with_extra = false, double factor = 1) {
    (twin.forward(input_of(*runtime, rank, salt), with_extra).square().mean() * factor /
     runtime->size())
        .backward();
  }
  [[nodiscard]] double gradient_error() const {
    return distance(gradients_of(model), plain_gradients(twin));
  }

  std::unique_ptr<xlaunch::Runtime> runtime;
  Mlp net;
  Mlp twin{runtime->device()};
  optim::SGD sgd{net.parameters(), 0.1};
  xlaunch::Model<Mlp> model;
  xlaunch::Optimizer optimizer = runtime->prepare(sgd);
};

inline void update(const Bench& bench, double factor = 1) {
  bench.runtime->backward(bench.loss() * factor);
  bench.optimizer.step();
}

/// The twin's update, on the inputs of all ranks.
inline void plain_update(Bench& bench, double rate = 0.1) {
  bench.twin.zero_grad();
  bench.twin.forward(all_inputs(*bench.runtime)).square().mean().backward();
  optim::SGD(bench.twin.parameters(), rate).step();
}
