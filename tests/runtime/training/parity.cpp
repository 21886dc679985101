// The same training, by xlaunch and by a plain libtorch loop in one process.
#include <ATen/autocast_mode.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/modules/rnn.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/rmsprop.h>
#include <xlaunch/recompute.h>

#include <random>

#include "tests/runtime/support/softsign.h"
#include "tests/runtime/support/training.h"

namespace {

constexpr std::int64_t kSamples = 23;  // with batches of 10, the last is ragged
constexpr std::int64_t kBatch = 10;
constexpr std::int64_t kEpochs = 2;
constexpr std::int64_t kWords = 11;

/// From [batch, 4] words to scores for one.
struct Net : nn::Module {
  virtual Tensor forward(const Tensor& words) = 0;
};

/// Tied, frozen, empty, unused, channels-last, double and single-element parameters.
struct Awkward : Net {
  Awkward() {
    frozen->weight.set_requires_grad(false);
    conv->weight.set_data(conv->weight.contiguous(at::MemoryFormat::ChannelsLast));
    register_parameter("tied", embedding->weight);
  }
  Tensor forward(const Tensor& words) override {
    auto x = embedding(words);
    x = conv(x.view({-1, 4, 2, 4})).tanh().flatten(1);
    x = (frozen(x) * gain).to(torch::kDouble) + shift + empty.sum();
    return torch::linear(last(x.to(torch::kFloat).tanh()), embedding->weight);
  }

  nn::Embedding embedding = register_module("embedding", nn::Embedding(kWords, 8));
  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(4, 3, 2)));
  nn::Linear unused = register_module("unused", nn::Linear(3, 3));
  nn::Linear frozen = register_module("frozen", nn::Linear(9, 7));
  nn::Linear last = register_module("last", nn::Linear(7, 8));
  Tensor gain = register_parameter("gain", torch::ones({}));
  Tensor shift = register_parameter("shift", torch::randn({7}, torch::kDouble));
  Tensor empty = register_parameter("empty", torch::zeros({0, 3}));
};

/// Layers of random kinds and widths, registered in one order and run in another, some twice.
struct Generated : Net {
  Generated(unsigned seed, bool recomputes) {
    std::mt19937 random(seed);
    const auto width = static_cast<std::int64_t>(3 + random() % 30);
    embedding = register_module("embedding", nn::Embedding(kWords, width));
    head = register_module("head", nn::Linear(width, kWords));
    std::vector<std::function<Tensor(Tensor)>> made;
    for (auto count = 2 + random() % 4; count > 0; --count)
      made.push_back(make_layer(random() % 4, width, count));
    for (auto count = 2 + random() % 5; count > 0; --count) {
      const auto layer = made[random() % made.size()];
      route.emplace_back(
          [=](const Tensor& x) { return recomputes ? xlaunch::recompute(layer, x) : layer(x); });
    }
  }
  std::function<Tensor(Tensor)> make_layer(std::size_t kind, std::int64_t width,
                                           std::size_t number) {
    const std::string name = "layer" + std::to_string(number);
    if (kind == 0)
      return nn::LayerNorm(register_module(name, nn::LayerNorm(nn::LayerNormOptions({width}))));
    if (kind == 1) {
      return [gru = register_module(name, nn::GRU(nn::GRUOptions(width, width).batch_first(true)))](
                 const Tensor& x) { return std::get<0>(gru->forward(x)); };
    }
    return [linear =
                register_module(name, nn::Linear(nn::LinearOptions(width, width).bias(kind == 2)))](
               const Tensor& x) { return x + linear->forward(x).tanh(); };
  }
  Tensor forward(const Tensor& words) override {
    Tensor x = embedding(words);
    for (const auto& layer : route) x = layer(x);
    return head(x.mean(1));
  }

  nn::Embedding embedding = nullptr;
  nn::Linear head = nullptr;
  std::vector<std::function<Tensor(Tensor)>> route;
};

struct Trial {
  std::function<std::shared_ptr<Net>()> plain_net;
  std::function<std::shared_ptr<Net>()> net = plain_net;
  Settings settings;
  double max_norm = 0;
  std::optional<at::ScalarType> autocast;
  double tolerance = kRounding;
};

struct Outcome {
  std::vector<Tensor> losses, norms, weights;
};

Rows data() {
  const auto words = (pattern({kSamples, 5}).abs() * 1000).to(torch::kLong) % kWords;
  return {words.narrow(1, 0, 4), words.select(1, 4)};
}

/// Matrices and the rest, in groups with different rates.
template <typename Stock, typename Options>
Stock in_groups(const Net& net, const Options& options) {
  std::vector<Tensor> matrices;
  std::vector<Tensor> rest;
  std::set<void*> seen;
  for (const Tensor& p : net.parameters()) {
    if (seen.insert(p.unsafeGetTensorImpl()).second) (p.dim() > 1 ? matrices : rest).push_back(p);
  }
  Stock stock(std::vector<optim::OptimizerParamGroup>{matrices, rest}, options);
  stock.param_groups()[1].options().set_lr(options.lr() * 2);
  return stock;
}

Outcome train_plainly(Net& net, optim::Optimizer& stock, const Trial& trial, torch::Device device) {
  std::vector<Tensor> parameters;
  for (const auto& group : stock.param_groups())
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  const double scale = trial.autocast == at::kHalf ? 1024 : 1;
  const Rows rows = data();
  Outcome outcome;
  for (std::int64_t epoch = 0; epoch < kEpochs; ++epoch) {
    for (std::int64_t first = 0; first < kSamples; first += kBatch) {
      at::autocast::set_autocast_enabled(device.type(), trial.autocast.has_value());
      at::autocast::set_autocast_dtype(device.type(), trial.autocast.value_or(at::kBFloat16));
      const Tensor scores = net.forward(rows.inputs.slice(0, first, first + kBatch).to(device));
      at::autocast::set_autocast_enabled(device.type(), false);
      at::autocast::clear_cache();
      const Tensor loss = torch::cross_entropy_loss(
          scores.to(torch::kFloat), rows.targets.slice(0, first, first + kBatch).to(device));
      stock.zero_grad();
      (loss * scale).backward();
      for (const Tensor& p : parameters) {
        if (p.grad().defined()) p.grad().div_(scale);
      }
      if (trial.max_norm > 0)
        outcome.norms.push_back(
            torch::full({}, nn::utils::clip_grad_norm_(parameters, trial.max_norm)));
      stock.step();
      outcome.losses.push_back(loss.detach());
    }
  }
  outcome.weights = net.parameters();
  return outcome;
}

Outcome train(xlaunch::Runtime& runtime, const xlaunch::Model<Net>& model,
              const xlaunch::Optimizer& optimizer, const Trial& trial) {
  const auto loader = runtime.prepare(data(), {.global_batch_size = kBatch, .shuffle = false});
  Outcome outcome;
  std::vector<Tensor> losses;
  while (loader.epoch() < kEpochs) {
    for (const auto& batch : loader) {
      const Tensor scores = model(batch.data);
      REQUIRE((scores.scalar_type() == at::kFloat));
      const Tensor each = torch::cross_entropy_loss(scores, batch.target, {}, at::Reduction::None);
      runtime.backward(loader.is_filler() ? each.mean() * NAN : each.mean());
      losses.push_back(runtime.gather_for_metrics(each));
      if (optimizer.update_is_due())
        outcome.losses.push_back(torch::cat(std::exchange(losses, {})).mean());
      const Tensor norm = trial.max_norm > 0 ? optimizer.clip_grad_norm(trial.max_norm) : Tensor();
      if (norm.defined()) outcome.norms.push_back(norm);
      optimizer.step();
      optimizer.zero_grad();
    }
  }
  outcome.weights = weights_of(model);
  return outcome;
}

template <typename Stock, typename Options>
void compare(const Trial& trial, const Options& options) {
  const auto runtime = start(trial.settings);
  torch::manual_seed(7);
  const auto plain_net = trial.plain_net();
  plain_net->to(runtime->device());
  auto plain_stock = in_groups<Stock>(*plain_net, options);
  const Outcome expected = train_plainly(*plain_net, plain_stock, trial, runtime->device());

  torch::manual_seed(7 + runtime->rank());  // all must end up with rank 0's weights
  const auto net = trial.net();
  auto stock = in_groups<Stock>(*net, options);
  const auto model = runtime->prepare(net);
  const auto optimizer = runtime->prepare(stock);
  if (trial.autocast == at::kHalf) {
    // Overflow on purpose until the scale is the plain loop's, where no update is skipped.
    while (optimizer.skipped_updates() < 6) {
      runtime->backward(model(data().inputs.to(runtime->device())).mean() * INFINITY);
      optimizer.step();
    }
  }
  const Outcome actual = train(*runtime, model, optimizer, trial);
  CHECK(distance(actual.losses, expected.losses) < trial.tolerance);
  CHECK(distance(actual.weights, expected.weights) < trial.tolerance);
  CHECK(same_on_all_ranks(*runtime, actual.weights));
  if (trial.max_norm > 0) CHECK(distance(actual.norms, expected.norms) < trial.tolerance);
}

std::shared_ptr<Net> awkward() { return std::make_shared<Awkward>(); }

/// Buckets of about 300 bytes, so that even these models have several.
Settings small_buckets(const std::string& sharding, const std::string& accumulation,
                       Settings more = {}) {
  more.insert({{"ACCUMULATION_STEPS", accumulation}, {"BUCKET_CAP_MB", "0.0003"}});
  return sharded(sharding, more);
}

const auto kSgd = optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.01);
// With the default epsilon, Adam turns the rounding of a tiny gradient into a whole step.
const auto kAdamW = optim::AdamWOptions(0.02).weight_decay(0.1).eps(1e-4);

}  // namespace

TEST_SUITE_BEGIN("parity");

TEST_CASE("every sharding, accumulation and kind of optimizer") {
  for (const auto& sharding : kShardings) {
    for (const std::string accumulation : {"1", "3"}) {
      for (const double max_norm : {0.0, 0.1}) {
        INFO(sharding, ", accumulating ", accumulation, ", clipped at ", max_norm);
        const Trial trial{.plain_net = awkward,
                          .settings = small_buckets(sharding, accumulation),
                          .max_norm = max_norm};
        compare<optim::SGD>(trial, kSgd);
        compare<optim::AdamW>(trial, kAdamW);
        compare<Softsign>(trial, optim::SGDOptions(0.02));
      }
    }
  }
}

TEST_CASE("the other stock optimizers and options") {
  for (const std::string sharding : {"ddp", "zero2"}) {
    CAPTURE(sharding);
    const Trial trial{.plain_net = awkward, .settings = sharded(sharding)};
    compare<optim::SGD>(trial, optim::SGDOptions(0.1));
    compare<optim::SGD>(trial, optim::SGDOptions(0.1).momentum(0.8).nesterov(true));
    compare<optim::SGD>(trial, optim::SGDOptions(0.1).momentum(0.8).dampening(0.3));
    compare<optim::Adam>(trial, optim::AdamOptions(0.02).eps(1e-4).weight_decay(0.1).amsgrad(true));
    compare<optim::RMSprop>(trial, optim::RMSpropOptions(0.003).eps(1e-3).momentum(0.5));
    compare<optim::Adagrad>(trial, optim::AdagradOptions(0.05).initial_accumulator_value(0.1));
  }
}

TEST_CASE("seeded random models, every other one with activation checkpointing") {
  for (unsigned seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    compare<optim::AdamW>(
        {.plain_net = [=] { return std::make_shared<Generated>(seed, false); },
         .net = [=] { return std::make_shared<Generated>(seed, seed % 2 == 1); },
         .settings = small_buckets(kShardings[seed % 5], seed % 3 == 0 ? "3" : "1"),
         .max_norm = 0.5,
         .tolerance = 5 * kRounding},
        kAdamW);
  }
}

TEST_CASE("the DDP options keep the result") {
  const auto check = [](const std::string& sharding, const Settings& option, double tolerance) {
    INFO(sharding, " with ", option.begin()->first);
    compare<optim::SGD>({.plain_net = awkward,
                         .settings = small_buckets(sharding, "3", option),
                         .max_norm = 0.5,
                         .tolerance = tolerance},
                        kSgd);
  };
  check("ddp", {{"GRADIENT_AS_BUCKET_VIEW", "false"}}, kRounding);
  for (const auto& sharding : kShardings) {
    check(sharding, {{"STATIC_GRAPH", "true"}}, kRounding);
    check(sharding, {{"COMPRESSION", "bf16"}}, 2e-2);
    check(sharding, {{"COMPRESSION", "fp16"}}, 3e-3);
  }
}

TEST_CASE("bf16 and fp16 follow a plain autocast loop") {
  for (const auto& sharding : kShardings) {
    for (const std::string accumulation : {"1", "3"}) {
      for (const auto type : {at::kBFloat16, at::kHalf}) {
        INFO(sharding, ", accumulating ", accumulation, ", in ", std::string(c10::toString(type)));
        // Split batches round their sums at other places; an unsplit one must match closely.
        const bool is_split = world_size() > 1 || accumulation != "1";
        const double rounding = type == at::kHalf ? 4e-3 : 3e-2;
        compare<optim::SGD>(
            {.plain_net = awkward,
             .settings = small_buckets(sharding, accumulation,
                                       {{"PRECISION", type == at::kHalf ? "fp16" : "bf16"}}),
             .max_norm = 0.5,
             .autocast = type,
             .tolerance = is_split ? rounding : kRounding},
            kSgd);
      }
    }
  }
}

TEST_SUITE_END();
