// The three models of docs/performance.md. step_peers.py has the same ones in Python.
#pragma once

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

namespace bench {

namespace nn = torch::nn;

struct Block : nn::Module {
  static constexpr std::int64_t kWidth = 128;
  static constexpr std::int64_t kHeads = 4;

  torch::Tensor forward(torch::Tensor x) {
    const auto heads =
        qkv(attention_norm(x)).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto attended = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0,
                                                              /*is_causal=*/true);
    x = x + mix(attended.transpose(1, 2).flatten(2));
    return x + down(torch::gelu(up(mlp_norm(x))));
  }

  nn::LayerNorm attention_norm =
      register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear qkv = register_module("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear mix = register_module("mix", nn::Linear(kWidth, kWidth));
  nn::LayerNorm mlp_norm =
      register_module("mlp_norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear up = register_module("up", nn::Linear(kWidth, 4 * kWidth));
  nn::Linear down = register_module("down", nn::Linear(4 * kWidth, kWidth));
};

struct Workload {
  nn::Sequential net;
  torch::Tensor input;
  torch::Tensor target;
};

inline Workload perceptron(const std::vector<std::int64_t>& widths) {
  Workload workload{.input = torch::randn({32, widths.front()}),
                    .target = torch::randint(widths.back(), {32}, torch::kLong)};
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) workload.net->push_back(nn::ReLU());
    workload.net->push_back(nn::Linear(widths[layer - 1], widths[layer]));
  }
  return workload;
}

inline Workload workload_named(const std::string& name) {
  if (name == "mlp") return perceptron({64, 128, 128, 10});
  if (name == "wide") return perceptron({1024, 2048, 2048, 2048, 10});
  // As "mlp", with ten and a hundred times the tensors.
  if (name == "deep10") return perceptron(std::vector<std::int64_t>(31, 32));
  if (name == "deep100") return perceptron(std::vector<std::int64_t>(301, 32));
  Workload workload{.input = torch::randint(256, {8, 64}, torch::kLong),
                    .target = torch::randint(256, {8, 64}, torch::kLong).flatten()};
  workload.net->push_back(nn::Embedding(256, Block::kWidth));
  for (int block = 0; block < 4; ++block) workload.net->push_back(std::make_shared<Block>());
  workload.net->push_back(nn::Linear(Block::kWidth, 256));
  return workload;
}

}  // namespace bench
