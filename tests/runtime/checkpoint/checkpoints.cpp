#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>

#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/step_lr.h>

#include "tests/runtime/support/scratch.h"
#include "tests/runtime/support/softsign.h"
#include "tests/runtime/support/training.h"

namespace {

/// With a tied weight, a weight that is not row-major, a buffer and dropout.
struct Odd : Mlp {
  Odd(bool is_transposed, double dropout_rate) : dropout(dropout_rate) {
    if (is_transposed) first->weight.set_data(first->weight.t().contiguous().t());
    register_parameter("tied", last->weight);
  }
  Tensor forward(const Tensor& x) {
    calls += 1;
    return last(torch::dropout(first(x).tanh(), dropout, true));
  }
  double dropout;
  Tensor calls = register_buffer("calls", torch::zeros({}, torch::kLong));
};

struct Leg {
  Settings settings;
  std::int64_t until = 0;
  bool is_transposed = true;
  double dropout = 0;
};

/// Resumes, trains up to an update, saves, and returns all that has changed.
template <typename Stock, typename Options>
std::vector<Tensor> run_leg(const fs::path& folder, const Leg& leg, const Options& options) {
  const auto runtime = start(leg.settings);
  Odd net(leg.is_transposed, leg.dropout);
  const Tensor gain = torch::ones({}).requires_grad_();
  auto parameters = net.parameters();
  parameters.front() = gain;  // in place of the tied name
  Stock stock({optim::OptimizerParamGroup(parameters)}, options);
  auto [model, optimizer, loader] = runtime->prepare(
      net, stock, Rows(pattern({23, 4}), pattern({23, 2})), {.global_batch_size = 5, .workers = 1});
  optimizer.set_schedule(xlaunch::linear_schedule(3, 20));
  auto checkpoints = runtime->checkpoints(folder, model, optimizer, loader);
  checkpoints.resume();
  while (optimizer.updates() < leg.until) {
    const auto& batch = loader.next();
    runtime->backward((model(batch.data) * gain - batch.target).square().mean(),
                      batch.data.size(0));
    optimizer.step();
  }
  checkpoints.save();
  auto result = weights_of(model);
  result.insert(result.end(), {gain.detach().clone(), net.calls, torch::full({}, loader.epoch()),
                               torch::full({}, optimizer.skipped_updates())});
  return result;
}

/// How far a run in several legs ends from one that goes straight through with the last one's
/// settings.
template <typename Stock, typename Options>
double drift(const std::vector<Leg>& legs, const Options& options) {
  const Scratch straight;
  const Scratch broken;
  std::vector<Tensor> result;
  for (const Leg& leg : legs) result = run_leg<Stock>(broken.path, leg, options);
  return distance(result, run_leg<Stock>(straight.path, legs.back(), options));
}

const auto kPlainAdamW = optim::AdamWOptions(0.02).eps(1e-4);

}  // namespace

TEST_SUITE_BEGIN("checkpoints");

TEST_CASE("a run resumed twice has the bits of one that never stopped") {
  for (const auto& sharding : kShardings) {
    for (const std::string precision : {"fp32", "fp16"}) {
      INFO(sharding, " in ", precision);
      const Settings settings =
          sharded(sharding,
                  {{"ACCUMULATION_STEPS", "2"}, {"PRECISION", precision}, {"BUCKET_CAP_MB", "0"}});
      // In the middle of the second epoch, and at the very end of it.
      CHECK(drift<optim::AdamW>(
                {{settings, 8, true, 0.3}, {settings, 10, true, 0.3}, {settings, 13, true, 0.3}},
                kPlainAdamW) == 0);
    }
  }
}

TEST_CASE("every optimizer's state goes from any sharding and memory layout to any other") {
  const auto legs = [](std::size_t from, std::size_t to) {
    return std::vector<Leg>{{sharded(kShardings[from]), 3, from % 2 == 0},
                            {sharded(kShardings[to]), 7, to % 2 == 0}};
  };
  for (std::size_t pair = 0; pair < 25; ++pair) {
    CAPTURE(pair);
    CHECK(drift<optim::AdamW>(legs(pair / 5, pair % 5), kPlainAdamW) < kRounding);
  }
  for (const auto& both : {legs(0, 3), legs(3, 0)}) {
    CHECK(drift<optim::Adam>(both, optim::AdamOptions(0.02).eps(1e-4).amsgrad(true)) < kRounding);
    CHECK(drift<optim::SGD>(both, optim::SGDOptions(0.1).momentum(0.9).dampening(0.5)) < kRounding);
    CHECK(drift<optim::RMSprop>(both, optim::RMSpropOptions(0.01).eps(1e-3).momentum(0.5).centered(
                                          true)) < kRounding);
    CHECK(drift<optim::Adagrad>(
              both, optim::AdagradOptions(0.05).lr_decay(0.1).initial_accumulator_value(0.1)) <
          kRounding);
    CHECK(drift<Softsign>(both, optim::SGDOptions(0.02)) < kRounding);
  }
}

TEST_CASE("an optimizer that only has its own save is kept whole, and one with none is refused") {
  struct Derived : optim::AdamW {
    using AdamW::AdamW;
  };
  CHECK(drift<Derived>({{{}, 3}, {{}, 7}}, kPlainAdamW) == 0);

  struct Secretive : optim::Optimizer {
    using Optimizer::Optimizer;
    Tensor step(LossClosure /*closure*/) override { return {}; }
  };
  const Scratch scratch;
  Secretive secretive(std::vector{torch::ones({1}).requires_grad_()},
                      std::make_unique<optim::SGDOptions>(1));
  CHECK_ERROR(scratch.runtime->checkpoints(scratch.path, scratch.runtime->prepare(secretive)),
              "Secretive cannot be saved");
}

TEST_CASE("learning rates, libtorch's schedulers and the program's own values come back") {
  const Scratch scratch;
  for (const bool is_resumed : {false, true}) {
    Bench bench({});
    optim::StepLR halving(bench.sgd, 2, 0.5);
    double best = 0;
    std::int64_t seen = 0;
    std::string note;
    Tensor average = torch::zeros({2}, bench.runtime->device());
    std::vector<std::string> places;
    auto checkpoints = bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer);
    checkpoints.keep("best", best);
    checkpoints.keep("seen", seen);
    checkpoints.keep("note", note);
    checkpoints.keep("average", average);
    checkpoints.keep_per_rank(
        "place", [&] { return std::string(bench.runtime->rank(), 'x'); },
        [&](const auto& by_rank) { places = by_rank; });
    CHECK_ERROR(checkpoints.keep("best", best), "already hold");
    REQUIRE(checkpoints.resume() == is_resumed);
    bench.optimizer.set_schedule(halving);
    if (!is_resumed) {
      for (int step = 0; step < 2; ++step) update(bench);
      bench.sgd.param_groups()[0].options().set_lr(0.03);
      std::tie(best, seen, note) = std::tuple(INFINITY, INT64_MAX, std::string("\0\xff", 2));
      average += 3;
      checkpoints.save();
      continue;
    }
    CHECK(std::tuple(best, seen, note) ==
          std::tuple(INFINITY, INT64_MAX, std::string("\0\xff", 2)));
    CHECK(average.sum().item<int>() == 6);
    CHECK(places.back() == std::string(bench.runtime->size() - 1, 'x'));
    CHECK(bench.optimizer.learning_rate() == 0.03);
    update(bench);
    CHECK(bench.optimizer.learning_rate() == 0.015);
  }
}

TEST_CASE("the last three are kept, and the best") {
  const Scratch scratch;
  const Bench bench(sharded("zero3"));
  auto checkpoints =
      bench.runtime->checkpoints(scratch.path, {.every_updates = 1}, bench.model, bench.optimizer);
  CHECK_FALSE(checkpoints.load_best_weights());
  std::vector<Tensor> best;
  for (int step = 1; step <= 12; ++step) {
    update(bench);
    checkpoints.save_if_due();
    if (step % 2 == 0 && step < 9) checkpoints.save(std::abs(step - 4));
    if (step == 4) best = weights_of(bench.model);
  }
  CHECK(checkpoints.load_best_weights());
  CHECK(scratch.steps() == std::set{4, 10, 11, 12});
  CHECK(distance(weights_of(bench.model), best) == 0);
  CHECK(bench.optimizer.updates() == 12);
}

TEST_CASE("the clock makes a save due, but only between updates") {
  const Scratch scratch;
  const Bench bench(Settings{{"ACCUMULATION_STEPS", "2"}});
  auto checkpoints = bench.runtime->checkpoints(
      scratch.path, {.every_minutes = 1e-12, .in_background = false}, bench.model, bench.optimizer);
  for (int micro = 1; micro <= 3; ++micro) {
    update(bench);
    checkpoints.save_if_due();
  }
  CHECK(scratch.steps() == std::set{1});
  CHECK_ERROR(checkpoints.save(), "middle of an accumulated update");
}

TEST_CASE("NaN stops the run at its step, and never reaches a checkpoint") {
  for (const bool stop_on_nan : {true, false}) {
    const Scratch scratch;
    const Bench bench({});
    auto checkpoints = bench.runtime->checkpoints(
        scratch.path, {.every_updates = 1, .keep_last = 1, .stop_on_nan = stop_on_nan},
        bench.model);
    const auto train = [&] {
      for (int step = 1; step <= 9; ++step) {
        update(bench, step == 3 && bench.runtime->rank() == bench.runtime->size() - 1 ? NAN : 1);
        checkpoints.save_if_due();
      }
    };
    CHECK_ERROR(train(), stop_on_nan ? "NaN or infinite at step 3 on rank " +
                                           std::to_string(bench.runtime->size() - 1)
                                     : "holds NaN");
    CHECK(scratch.steps() == std::set{2});
  }
}

TEST_CASE("a checkpoint that does not fit changes nothing, and is not overwritten") {
  const Scratch scratch;
  auto& runtime = *scratch.runtime;
  runtime.checkpoints(scratch.path, runtime.prepare(nn::Linear(4, 3))).save();
  const auto wider = runtime.prepare(nn::Linear(4, 5));
  const auto before = weights_of(wider);
  auto checkpoints = runtime.checkpoints(scratch.path, wider);
  CHECK_ERROR(checkpoints.save(), "call resume() first");
  CHECK_ERROR(checkpoints.resume(), R"("model0/weight" is F32[3, 4] there, and F32[5, 4] here)");
  CHECK_ERROR(checkpoints.save(), "call resume() first");
  CHECK(distance(weights_of(wider), before) == 0);
}

TEST_CASE("a model's file loads under any sharding") {
  const Scratch scratch;
  Bench saved({});
  update(saved);
  saved.model.save(scratch.path / "model.safetensors");
  for (const auto& sharding : kShardings) {
    const Bench bench(sharded(sharding), {.bucket_cap_mb = 0});
    bench.model.load(scratch.path / "model.safetensors");
    CHECK(distance(weights_of(bench.model), weights_of(saved.model)) == 0);
  }
  CHECK_ERROR(saved.runtime->prepare(nn::Linear(1, 1)).load(scratch.path / "model.safetensors"),
              R"(lacks the model's "weight")");
}

TEST_CASE("a URL with no store is refused on every rank, and makes no folder") {
  const Bench bench({});
  CHECK_ERROR(bench.runtime->checkpoints("ftp://b/x", bench.model), "cannot be kept at ftp://");
  CHECK_ERROR(bench.runtime->open_log("ftp://b/x"), "ftp://b/x");
  CHECK_ERROR(bench.model.save("ftp://b/x"), "ftp://b/x");
  CHECK_FALSE(fs::exists("ftp:"));
}

TEST_SUITE_END();
