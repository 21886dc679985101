// On a GPU, the host learns of an fp16 overflow after the update that had it.
#include <torch/nn/modules/rnn.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/serialize.h>

#include <sstream>

#include "tests/gpu/cases/benches.h"

namespace {

/// A test spoils its factor in place of destroying it, so that a late step shows.
struct Halving : optim::LRScheduler {
  using LRScheduler::LRScheduler;
  double factor = 0.5;

 protected:
  std::vector<double> get_lrs() override { return {get_current_lrs()[0] * factor}; }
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

TEST_CASE("under bf16, recurrent layers are not computed in fp16") {
  for (const std::string precision : {"bf16", "fp16"}) {
    CAPTURE(precision);
    const auto runtime = start(sharded("zero3", {{"PRECISION", precision}}));
    const Tensor input = pattern({2, 3, 4}).to(runtime->device());
    const auto check = [&](auto layer) {
      const auto model = runtime->prepare(layer);
      const auto scope = model.scope();
      for (const auto type : {at::kFloat, at::kBFloat16}) {
        const Tensor output = std::get<0>(layer->forward(input.to(type)));
        CHECK((output.scalar_type() == at::kHalf) == (precision == "fp16"));
      }
    };
    check(nn::LSTM(4, 5));
    check(nn::GRU(4, 5));
    check(nn::RNN(4, 5));
  }
}

TEST_SUITE_END();
