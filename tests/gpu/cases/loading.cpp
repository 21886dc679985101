// torch::load gives tensors the device that they were saved from.
#include <torch/nn/modules/batchnorm.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/serialize.h>

#include <sstream>

#include "tests/runtime/support/training.h"

namespace {

template <typename Value>
void copy_through_file(const Value& from, Value& to) {
  std::stringstream file;
  torch::save(from, file);
  torch::load(to, file);
}

/// A run on the CPU hands its optimizer over after one update, and both make another.
template <typename Stock, typename Options>
void check_optimizer_from_cpu(const Options& options, bool before_prepare) {
  const auto runtime = start();
  Mlp net;
  Mlp twin;
  Stock stock(net.parameters(), options);
  Stock twin_stock(twin.parameters(), options);
  const Tensor input = pattern({3, 4});
  const auto twin_loss = [&] {
    twin.zero_grad();
    Tensor loss = twin.forward(input, true).square().mean();
    loss.backward();
    return loss;
  };
  twin_stock.step(twin_loss);
  for (const auto& item : net.named_parameters())
    item->detach().copy_(twin.named_parameters()[item.key()].detach());

  if (before_prepare) copy_through_file(twin_stock, stock);
  const auto model = runtime->prepare(net);
  const auto optimizer = runtime->prepare(stock);
  if (!before_prepare) copy_through_file(twin_stock, stock);
  const auto loss = [&] {
    Tensor own = model(input.to(runtime->device()), true).square().mean();
    runtime->backward(own);
    return own;
  };
  if constexpr (std::is_same_v<Stock, optim::LBFGS>) {
    optimizer.step(loss);
  } else {
    loss();
    optimizer.step();
  }
  twin_stock.step(twin_loss);
  CHECK(distance(weights_of(model), twin.parameters()) < 10 * kRounding);
}

}  // namespace

TEST_SUITE_BEGIN("gpu");

TEST_CASE("a model from the CPU is loaded after prepare") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const auto runtime = start(sharded(sharding));
    nn::BatchNorm1d norm(4);
    nn::BatchNorm1d twin(4);
    twin->weight.detach().fill_(2);
    twin->running_mean.fill_(3);
    optim::SGD sgd(norm->parameters(), 0.1);
    const auto model = runtime->prepare(norm);
    const auto optimizer = runtime->prepare(sgd);
    {
      const auto whole = model.whole_parameters();
      copy_through_file(twin, norm);
    }
    runtime->backward(model(input_of(*runtime, 0)).square().mean());
    optimizer.step();
    twin(pattern({3, 4})).square().mean().backward();
    optim::SGD(twin->parameters(), 0.1).step();
    CHECK(distance(weights_of(model), twin->parameters()) < kRounding);
    CHECK(distance(norm->buffers(), twin->buffers()) < kRounding);
  }
}

TEST_CASE("an optimizer from the CPU is loaded after prepare, or before") {
  for (const bool before : {false, true}) {
    CAPTURE(before);
    check_optimizer_from_cpu<optim::AdamW>(optim::AdamWOptions(0.02).eps(1e-4), before);
    check_optimizer_from_cpu<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9), before);
    check_optimizer_from_cpu<optim::RMSprop>(optim::RMSpropOptions(0.003).eps(1e-3), before);
    check_optimizer_from_cpu<optim::LBFGS>(optim::LBFGSOptions(0.1).max_iter(2), before);
  }
}

TEST_SUITE_END();
