// The Long Range Arena's classifier: pre-norm layers, then a mean over the tokens. Plain libtorch.
#pragma once

#include <torch/nn/init.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include "examples/lra/attention.h"
#include "examples/lra/sequences.h"

namespace nn = torch::nn;

constexpr std::int64_t kHeads = 2;

struct EncoderOptions {
  std::string attention = "softmax";
  std::int64_t landmarks = 32;
  std::int64_t layers = 2;
  std::int64_t width = 64;
  double dropout = 0.1;
};

struct EncoderLayer : nn::Module {
  explicit EncoderLayer(EncoderOptions given) : options(std::move(given)) {}

  torch::Tensor forward(torch::Tensor x, const torch::Tensor& lengths) {
    const auto heads =
        qkv(attention_norm(x)).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto attended =
        options.attention == "nystrom"
            ? nystrom_attention(heads[0], heads[1], heads[2], lengths, options.landmarks)
            : softmax_attention(heads[0], heads[1], heads[2], lengths);
    x = x + drop(mix(attended.transpose(1, 2).flatten(2)));
    return x + drop(down(torch::gelu(up(mlp_norm(x)))));
  }

  torch::Tensor drop(const torch::Tensor& x) const {
    return torch::dropout(x, options.dropout, is_training());
  }

  EncoderOptions options;
  std::int64_t width = options.width;
  nn::LayerNorm attention_norm =
      register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({width})));
  nn::Linear qkv =
      register_module("qkv", nn::Linear(nn::LinearOptions(width, 3 * width).bias(false)));
  nn::Linear mix = register_module("mix", nn::Linear(width, width));
  nn::LayerNorm mlp_norm =
      register_module("mlp_norm", nn::LayerNorm(nn::LayerNormOptions({width})));
  nn::Linear up = register_module("up", nn::Linear(width, 2 * width));
  nn::Linear down = register_module("down", nn::Linear(2 * width, width));
};

struct Encoder : nn::Module {
  Encoder(const Task& task, const EncoderOptions& options)
      : words(register_module("words", nn::Embedding(task.vocabulary, options.width))),
        places(register_module("places", nn::Embedding(task.max_length, options.width))),
        layers(register_module("layers", nn::ModuleList())),
        norm(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({options.width})))),
        hidden(register_module("hidden", nn::Linear(options.width, 2 * options.width))),
        classes(register_module("classes", nn::Linear(2 * options.width, kClasses))) {
    nn::init::normal_(words->weight, 0, 0.02);
    nn::init::normal_(places->weight, 0, 0.02);
    while (std::cmp_less(layers->size(), options.layers))
      layers->push_back(std::make_shared<EncoderLayer>(options));
  }

  /// From [batch, length] tokens, padded, to [batch, 10] scores.
  torch::Tensor forward(const torch::Tensor& tokens, const torch::Tensor& lengths) {
    auto x = words(tokens) + places(torch::arange(tokens.size(1), tokens.options()));
    for (const auto& layer : *layers) x = layer->as<EncoderLayer>()->forward(x, lengths);
    const auto is_token = token_mask(lengths, tokens.size(1)).flatten(1).unsqueeze(2);
    const auto mean = (norm(x) * is_token).sum(1) / lengths.unsqueeze(1);
    return classes(hidden(mean).relu());
  }

  nn::Embedding words, places;
  nn::ModuleList layers;
  nn::LayerNorm norm;
  nn::Linear hidden, classes;
};
