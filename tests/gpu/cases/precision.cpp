// On a GPU, the host learns of an fp16 overflow after the update that had it.
#include <torch/nn/modules/rnn.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/serialize.h>

#include <sstream>

#include "tests/runtime/cases/training.h"
#include "tests/sim/control.h"

namespace {

/// A prepared Mlp with AdamW, in fp16.
struct HalfBench {
  explicit HalfBench(xlaunch::Runtime& shared_runtime) : runtime(shared_runtime) {}

  /// Returns the seed of the backward pass, which is in proportion to the loss scale.
  Tensor backward(bool overflows) const {
    Tensor seed;
    const Tensor loss = model(input).square().mean() * (overflows ? 1e9 : 1e-2);
    loss.register_hook([&](const Tensor& gradient) { seed = gradient * runtime.size(); });
    optimizer.backward(loss);
    return seed;
  }
  void update(bool overflows) const {
    backward(overflows);
    optimizer.step();
  }
  [[nodiscard]] std::int64_t adam_steps() const {
    const auto& state = *adamw.state().at(net.last->bias.unsafeGetTensorImpl());
    return static_cast<const optim::AdamWParamState&>(state).step();
  }

  xlaunch::Runtime& runtime;
  Tensor input = input_of(runtime, 0);
  Mlp net;
  optim::AdamW adamw{net.parameters(), 0.01};
  xlaunch::Model<Mlp> model = runtime.prepare(net);
  xlaunch::Optimizer optimizer = runtime.prepare(adamw);
};

const Settings kFp16{{"PRECISION", "fp16"}};

/// A test spoils its factor in place of destroying it, so that a late step shows.
struct Halving : optim::LRScheduler {
  using LRScheduler::LRScheduler;
  std::vector<double> get_lrs() override { return {get_current_lrs()[0] * factor}; }
  double factor = 0.5;
};

}  // namespace

TEST_SUITE_BEGIN("gpu");

TEST_CASE("in fp16, the stock optimizer is up to date when it is reached") {
  const auto runtime = start(kFp16);
  const HalfBench bench(*runtime);
  bench.optimizer.set_schedule([](std::int64_t updates) { return 1 + updates; });
  for (const bool overflows : {false, true}) {
    CAPTURE(overflows);
    bench.update(overflows);
    CHECK(bench.optimizer->param_groups()[0].options().get_lr() == 0.02);
    CHECK(bench.adam_steps() == 1);
  }
}

TEST_CASE("in fp16, an overflow takes nothing back from state that was loaded since") {
  const auto runtime = start(kFp16);
  HalfBench bench(*runtime);
  bench.optimizer.set_schedule([](std::int64_t updates) { return 1 + updates; });
  bench.update(false);
  std::stringstream file;
  torch::save(bench.adamw, file);
  bench.update(false);
  bench.update(true);
  // Kept, so that a write to the replaced state shows.
  const auto replaced =
      std::move(bench.adamw.state().at(bench.net.last->bias.unsafeGetTensorImpl()));
  bench.adamw.state().clear();
  torch::load(bench.adamw, file);
  CHECK(bench.optimizer.skipped_updates() == 1);
  CHECK(static_cast<const optim::AdamWParamState&>(*replaced).step() == 3);
  CHECK(bench.adam_steps() == 1);
  CHECK(bench.optimizer.learning_rate() == 0.02);
}

TEST_CASE("in fp16, a scheduler may end with the last update") {
  const auto runtime = start(kFp16);
  HalfBench bench(*runtime);
  Halving halving(bench.adamw);
  bench.optimizer.set_schedule(halving);
  for (const bool overflows : {true, false}) bench.update(overflows);
  halving.factor = NAN;
  CHECK(bench.optimizer.learning_rate() == 0.005);
}

TEST_CASE("in fp16, two optimizers share the scale and make no blocking wait") {
  for (const bool steps_together : {true, false}) {
    CAPTURE(steps_together);
    const auto runtime = start(kFp16);
    const HalfBench first(*runtime);
    const HalfBench second(*runtime);
    std::vector<Tensor> scales;
    for (int step = 0; step < 3; ++step) {
      sim::reset_counters();
      scales.push_back(first.backward(step == 1));
      if (!steps_together) first.optimizer.step();
      scales.push_back(second.backward(false));
      if (steps_together) first.optimizer.step();
      second.optimizer.step();
      CHECK(sim::counters().blocking_waits == 0);
    }
    const Tensor halvings = torch::tensor({0, 0, 0, steps_together ? 0 : 1, 1, 1});
    CHECK(distance(torch::stack(scales), 65536 / halvings.exp2()) < 0.01);
    CHECK(first.optimizer.skipped_updates() == 1);
    CHECK(second.optimizer.skipped_updates() == 0);
  }
}

TEST_CASE("under bf16, recurrent layers are not computed in fp16") {
  for (const std::string precision : {"bf16", "fp16"}) {
    CAPTURE(precision);
    const auto runtime = start(sharded("zero3", {{"PRECISION", precision}}));
    const Tensor input = pattern({2, 3, 4}).to(runtime->device());
    const auto expected = precision == "bf16" ? at::kFloat : at::kHalf;
    const auto check = [&](auto layer) {
      const auto model = runtime->prepare(layer);
      const auto scope = model.scope();
      CHECK((std::get<0>(layer->forward(input)).scalar_type() == expected));
      CHECK((std::get<0>(layer->forward(input.to(at::kBFloat16))).scalar_type() == expected));
    };
    check(nn::LSTM(4, 5));
    check(nn::GRU(4, 5));
    check(nn::RNN(4, 5));
  }
}

TEST_SUITE_END();
