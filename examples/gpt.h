// A small GPT over bytes. Plain libtorch: nothing here knows of xlaunch.
#pragma once

#include <torch/nn/init.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

namespace nn = torch::nn;

constexpr std::int64_t kBytes = 256;
constexpr std::int64_t kHeads = 4;

struct Block : nn::Module {
  Block(std::int64_t width, double dropout_rate)
      : attention_norm(
            register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        // With no bias: that of the keys has no gradient but rounding noise, which Adam would
        // follow.
        qkv(register_module("qkv", nn::Linear(nn::LinearOptions(width, 3 * width).bias(false)))),
        mix(register_module("mix", nn::Linear(width, width))),
        mlp_norm(register_module("mlp_norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        up(register_module("up", nn::Linear(width, 4 * width))),
        down(register_module("down", nn::Linear(4 * width, width))),
        dropout(dropout_rate) {}

  torch::Tensor forward(torch::Tensor x) {
    const auto heads =
        qkv(attention_norm(x)).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto attended = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0,
                                                              /*is_causal=*/true);
    x = x + torch::dropout(mix(attended.transpose(1, 2).flatten(2)), dropout, is_training());
    return x + torch::dropout(down(torch::gelu(up(mlp_norm(x)))), dropout, is_training());
  }

  nn::LayerNorm attention_norm;
  nn::Linear qkv, mix;
  nn::LayerNorm mlp_norm;
  nn::Linear up, down;
  double dropout;
};

struct Gpt : nn::Module {
  Gpt(std::int64_t context, std::int64_t layers, std::int64_t width, double dropout)
      : bytes(register_module("bytes", nn::Embedding(kBytes, width))),
        positions(register_module("positions", nn::Embedding(context, width))),
        blocks(register_module("blocks", nn::ModuleList())),
        norm(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        head(register_module("head", nn::Linear(width, kBytes))) {
    nn::init::normal_(bytes->weight, 0, 0.1);
    nn::init::normal_(positions->weight, 0, 0.1);
    for (std::int64_t layer = 0; layer < layers; ++layer)
      blocks->push_back(std::make_shared<Block>(width, dropout));
  }

  /// From [batch, length] bytes to [batch, length, 256] scores for the next byte.
  torch::Tensor forward(const torch::Tensor& text) {
    auto x = bytes(text) + positions(torch::arange(text.size(1), text.options()));
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x);
    return head(norm(x));
  }

  nn::Embedding bytes, positions;
  nn::ModuleList blocks;
  nn::LayerNorm norm;
  nn::Linear head;
};
