// The tutorial's data set and model. Plain libtorch.
#pragma once

#include <torch/data/datasets/base.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <iostream>
#include <numbers>

/// Points on three blurred spiral arms, each labelled with its arm.
class Spirals : public torch::data::datasets::Dataset<Spirals> {
 public:
  explicit Spirals(std::int64_t count) : arms(torch::arange(count) % 3) {
    const auto radius = torch::linspace(0.05, 1, count);
    const auto blur = torch::sin(radius * 1e5) / 2;
    const auto angle = arms * (2 * std::numbers::pi / 3) + 6 * radius + blur;
    points = torch::stack({radius * angle.cos(), radius * angle.sin()}, 1);
  }

  torch::data::Example<> get(std::size_t index) override {
    const auto row = static_cast<std::int64_t>(index);
    return {points[row], arms[row]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return arms.numel(); }

  torch::Tensor arms, points;
};

struct NetImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& points) {
    return last(middle(first(points).tanh()).tanh());
  }

  torch::nn::Linear first = register_module("first", torch::nn::Linear(2, 64));
  torch::nn::Linear middle = register_module("middle", torch::nn::Linear(64, 64));
  torch::nn::Linear last = register_module("last", torch::nn::Linear(64, 3));
};
TORCH_MODULE(Net);

void print_test_loss(auto& model) {
  const torch::NoGradGuard no_grad;
  const Spirals test(1000);
  const auto device = model->first->weight.device();
  const torch::Tensor loss =
      torch::cross_entropy_loss(model(test.points.to(device)), test.arms.to(device));
  std::cout << "Test loss: " << loss.item<float>() << '\n';
}
