// Rates that several things change, and what a checkpoint must not leave out or spoil.
#include <torch/nn/modules/batchnorm.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include "tests/runtime/support/scratch.h"
#include "tests/runtime/support/training.h"

namespace {

using Plateau = optim::ReduceLROnPlateauScheduler;

}  // namespace

TEST_SUITE_BEGIN("drift");

TEST_CASE("a schedule goes on from a rate that something else has set, across a resume too") {
  for (const std::string sharding : {"ddp", "zero1", "zero3"}) {
    CAPTURE(sharding);
    const Scratch scratch;
    std::vector<double> rates;
    for (int leg = 0; leg < 2; ++leg) {
      Bench bench(sharded(sharding));
      auto checkpoints = bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer);
      const bool is_set_first = sharding == "zero1";
      if (is_set_first) bench.optimizer.set_schedule(xlaunch::warmup_schedule(4));
      checkpoints.resume();
      if (!is_set_first) bench.optimizer.set_schedule(xlaunch::warmup_schedule(4));
      for (int made = 0; made < 2; ++made) {
        update(bench);
        rates.push_back(bench.optimizer.learning_rate());
      }
      bench.sgd.param_groups()[0].options().set_lr(rates.back() / 10);
      checkpoints.save();
    }
    CHECK(distance(torch::tensor(rates), torch::tensor({0.05, 0.075, 0.01, 0.01})) < 1e-8);
  }
}

TEST_CASE("a second schedule starts from a rate that was just set, and else from the first's") {
  Bench bench({});
  bench.optimizer.set_schedule(xlaunch::cosine_schedule(0, 1, 0.01));
  update(bench);
  bench.optimizer.set_schedule(xlaunch::warmup_schedule(4));
  CHECK(bench.optimizer.learning_rate() == 0.05);
  bench.sgd.param_groups()[0].options().set_lr(0.02);
  bench.optimizer.set_schedule(xlaunch::warmup_schedule(0));
  CHECK(bench.optimizer.learning_rate() == 0.02);
}

TEST_CASE("a plateau scheduler gets the global metric, and keeps its patience across a resume") {
  for (const std::string sharding : {"ddp", "zero1", "zero3"}) {
    CAPTURE(sharding);
    const Scratch scratch;
    optim::SGD plain_sgd({torch::ones({1})}, 0.1);
    Plateau plain(plain_sgd, Plateau::min, 0.5, 2, 1e-4, Plateau::rel, 1);
    for (int leg = 0; leg < 4; ++leg) {
      Bench bench(sharded(sharding));
      bench.optimizer.set_schedule(xlaunch::warmup_schedule(2));
      Plateau stock(bench.sgd, Plateau::min, 0.5, 2, 1e-4, Plateau::rel, 1);
      const auto plateau = bench.runtime->prepare(stock);
      auto checkpoints =
          bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer, plateau);
      checkpoints.resume();
      for (int epoch = 3 * leg; epoch < 3 * leg + 3; ++epoch) {
        update(bench);
        // Rank 0's own metric goes on improving.
        const double own = 5 + epoch * (2.0 * bench.runtime->rank() - (world_size() - 1)) + epoch;
        CHECK(plateau.step(own) == doctest::Approx(5 + epoch));
        plain.step(static_cast<float>(5 + epoch));
        CHECK(bench.optimizer.learning_rate() ==
              doctest::Approx(plain_sgd.param_groups()[0].options().get_lr()));
      }
      checkpoints.save();
    }
    CHECK(plain_sgd.param_groups()[0].options().get_lr() == doctest::Approx(0.0125));
  }
}

TEST_CASE("a plateau scheduler weights by counts, and one that is not saved is mentioned") {
  const Scratch scratch;
  Bench bench({});
  Plateau stock(bench.sgd);
  const auto plateau = bench.runtime->prepare(stock);
  CHECK(plateau.step(torch::full({}, is_last(*bench.runtime) ? 3.0 : NAN),
                     is_last(*bench.runtime) ? 0.5 : 0) == 3);
  auto checkpoints = bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer);
  CHECK_HAS(warnings_of(*bench.runtime, [&] { checkpoints.save(); }),
            "scheduler is not in the checkpoints");
}

TEST_CASE("a stream that starts again after a resume is mentioned, and one that goes on is not") {
  for (const bool is_kept : {false, true}) {
    const Scratch scratch;
    std::string said;
    for (int leg = 0; leg < 2; ++leg) {
      const Bench bench({});
      int position = 0;
      const auto stream =
          bench.runtime->prepare_stream([&] { return std::optional(pattern({2, 4}, ++position)); });
      auto checkpoints =
          bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer, stream);
      if (is_kept) checkpoints.keep("position", position);
      checkpoints.resume();
      said += warnings_of(*bench.runtime, [&] {
        for (int made = 0; made < 3; ++made) {
          bench.runtime->backward(bench.model(stream.next()).mean());
          bench.optimizer.step();
        }
        checkpoints.save();
      });
    }
    CHECK(said == (is_kept
                       ? ""
                       : "xlaunch: the stream of loader0 has started again from its first batch, "
                         "as the checkpoints do not hold its position; save that with "
                         "checkpoints.keep_per_rank()\n"));
  }
}

TEST_CASE("a training loader that is not saved is mentioned, in the middle of an epoch") {
  const Scratch scratch;
  const Bench bench({});
  const auto loader =
      bench.runtime->prepare(Rows(pattern({16, 4}), torch::zeros({16})), {.global_batch_size = 8});
  auto checkpoints = bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer);
  const auto save_after = [&](int updates) {
    for (; updates > 0; --updates) {
      bench.runtime->backward(bench.model(loader.next().data).mean());
      bench.optimizer.step();
    }
    return warnings_of(*bench.runtime, [&] { checkpoints.save(); });
  };
  CHECK(save_after(2).empty());
  const std::string said = save_after(1);
  CHECK_HAS(said, "the training loader is not in the checkpoints");
}

TEST_CASE("the best weights include a tensor that only the optimizer holds") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const Scratch scratch;
    const auto runtime = start(sharded(sharding));
    const Tensor temperature = torch::ones({}).requires_grad_();
    optim::SGD sgd({temperature}, 0.25);
    const auto optimizer = runtime->prepare(sgd);
    auto checkpoints = runtime->checkpoints(scratch.path, optimizer);
    for (const double metric : {2, 1, 3}) {
      runtime->backward(temperature * 1);
      optimizer.step();
      checkpoints.save(metric);
    }
    CHECK(checkpoints.load_best_weights());
    CHECK(temperature.item<double>() == doctest::Approx(0.5));
    CHECK(optimizer.updates() == 3);
  }
}

TEST_CASE("weights that are no longer finite replace neither a checkpoint nor a model's file") {
  for (const auto& sharding : kShardings) {
    for (const double ruin : {HUGE_VAL, -HUGE_VAL, std::nan("")}) {
      INFO(sharding, " with ", ruin);
      const Scratch scratch;
      Bench bench(sharded(sharding));
      auto checkpoints =
          bench.runtime->checkpoints(scratch.path, {.keep_last = 1}, bench.model, bench.optimizer);
      const fs::path file = scratch.path / "model.safetensors";
      checkpoints.save();
      bench.model.save(file);
      update(bench);
      {
        const auto whole = bench.model.whole_parameters();
        bench.net.last->bias.detach()[1] = ruin;
      }
      CHECK_ERROR(checkpoints.save(), R"("model0/last.bias" holds)");
      CHECK(scratch.steps() == std::set{0});
      CHECK_ERROR(bench.model.save(file), R"("last.bias" holds NaN or an infinity)");
      bench.model.save(scratch.path / "to look at.safetensors");
      bench.model.load(file);
      CHECK(distance(weights_of(bench.model), bench.twin.parameters()) == 0);
    }
  }
}

TEST_CASE("batch-norm statistics that have become NaN replace no good ones") {
  const Scratch scratch;
  const auto model = scratch.runtime->prepare(nn::BatchNorm1d(4));
  auto checkpoints = scratch.runtime->checkpoints(scratch.path, model);
  model.save(scratch.path / "model.safetensors");
  model(input_of(*scratch.runtime, 0) * NAN);
  CHECK_ERROR(checkpoints.save(), R"("model0/running_mean" holds NaN)");
  CHECK_ERROR(model.save(scratch.path / "model.safetensors"), R"("running_mean" holds NaN)");
}

TEST_CASE("a parameter that began with an infinity is saved with it") {
  const Scratch scratch;
  nn::Module masked;
  masked.register_parameter("transitions", torch::tensor({-HUGE_VAL, 1.0}));
  const auto model = scratch.runtime->prepare(masked);
  scratch.runtime->checkpoints(scratch.path, model).save();
  for (int time = 0; time < 2; ++time) model.save(scratch.path / "model.safetensors");
  CHECK(scratch.steps() == std::set{0});
}

TEST_CASE("each of two checkpoints watches for NaN, whatever becomes of the other") {
  const Scratch scratch;
  const Bench bench({});
  auto first = bench.runtime->checkpoints(scratch.path / "first", bench.model, bench.optimizer);
  auto second = bench.runtime->checkpoints(scratch.path / "second", bench.model, bench.optimizer);
  (void)bench.runtime->checkpoints(scratch.path / "third", bench.model, bench.optimizer);
  bench.runtime->backward(bench.loss() + NAN);
  bench.optimizer.step();
  for (auto* checkpoints : {&first, &second})
    CHECK_ERROR(checkpoints->save(), "NaN or infinite at step 1");
}

TEST_CASE("LBFGS with a line search resumes to the same bits") {
  const auto options = optim::LBFGSOptions(0.5).max_iter(3).line_search_fn("strong_wolfe");
  const auto train = [&](const fs::path& folder, std::int64_t until) {
    const auto runtime = start();
    Mlp net;
    optim::LBFGS lbfgs(net.parameters(), options);
    const auto model = runtime->prepare(net);
    const auto optimizer = runtime->prepare(lbfgs);
    auto checkpoints = runtime->checkpoints(folder, model, optimizer);
    checkpoints.resume();
    while (optimizer.updates() < until) {
      optimizer.step([&] {
        Tensor loss = (model(input_of(*runtime, runtime->rank()), true) - 1).square().mean();
        runtime->backward(loss);
        return loss;
      });
    }
    checkpoints.save();
    return weights_of(model);
  };
  const Scratch scratch;
  train(scratch.path / "broken", 1);
  CHECK(distance(train(scratch.path / "broken", 3), train(scratch.path / "straight", 3)) == 0);
}

TEST_SUITE_END();
