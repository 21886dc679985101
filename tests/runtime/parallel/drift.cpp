// Ranks that drift apart are stopped, and the difference is named. Where an error is expected, the
// runtime lives inside the action, so that it ends as a failing run does.
#include <torch/nn/modules/embedding.h>

#include "tests/runtime/support/scratch.h"
#include "tests/runtime/support/training.h"

namespace {

/// As a fault would: no version counter sees it.
void flip_bit(const Tensor& tensor) { tensor.data().view(at::kInt).view(-1)[0].bitwise_xor_(1); }

std::string last_rank() { return "rank " + std::to_string(world_size() - 1); }

/// The error of a run of 20 updates and a save, with `between` called before each update.
std::string error_of_run(const Settings& settings, const std::function<void(Bench&, int)>& between,
                         const xlaunch::DdpOptions& options = {}) {
  const Scratch scratch;
  const std::string error = error_of([&] {
    Bench bench(settings, options);
    auto checkpoints = bench.runtime->checkpoints(scratch.path, bench.model, bench.optimizer);
    for (int made = 0; made <= 20; ++made) {
      between(bench, made);
      if (made < 20) update(bench);
    }
    checkpoints.save();
  });
  CHECK(scratch.steps().empty() == (error != "no error"));
  return error;
}

}  // namespace

TEST_SUITE_BEGIN("drift");

TEST_CASE("one flipped bit is named before the next checkpoint") {
  if (world_size() == 1) return;
  const auto flip_at = [](int when) {
    return [when](Bench& bench, int made) {
      if (made == when && is_last(*bench.runtime)) flip_bit(bench.net.extra->weight);
    };
  };
  for (const std::string sharding : {"ddp", "zero1", "zero2"}) {
    CAPTURE(sharding);
    const std::string error = error_of_run(sharded(sharding), flip_at(20));
    CHECK_HAS(error, R"("extra.weight" differs at update 20, and last agreed at update 15)");
    CHECK_HAS(error, last_rank() + ": fingerprint");
    CHECK_HAS(error, "--drift-check=false");
  }
  CHECK_HAS(error_of_run({}, flip_at(5)), "differs at update 7, and last agreed at update 3");
  CHECK(error_of_run({{"DRIFT_CHECK", "false"}}, flip_at(5)) == "no error");
  CHECK(error_of_run({}, flip_at(5), {.init_sync = false}) == "no error");
}

TEST_CASE("under hybrid, the ranks that hold the same shard are compared") {
  if (world_size() == 1) return;
  const std::string error = error_of_run(sharded("hybrid"), [](Bench& bench, int made) {
    if (made != 18 || !is_last(*bench.runtime)) return;
    flip_bit(bench.sgd.param_groups()[0].params()[4]);
  });
  CHECK_HAS(error, R"("last.weight" differs at update 20)");
}

TEST_CASE("a change on one rank is named at once, and one on all is silent") {
  for (const auto& sharding : kShardings) {
    for (const bool replaces : {false, true}) {
      for (const bool on_all : {false, true}) {
        INFO(sharding, ", by set_data: ", replaces, ", on all ranks: ", on_all);
        const std::string error = error_of_run(sharded(sharding), [&](Bench& bench, int made) {
          if (made != 10) return;
          const auto whole = bench.model.whole_parameters();
          const Tensor& bias = bench.net.last->bias;
          if (!on_all && !is_last(*bench.runtime)) return;
          replaces ? bias.set_data(bias.detach() + 1) : void(bias.detach().add_(1));
        });
        CHECK_HAS(error,
                  on_all || world_size() == 1 ? "no error" : R"("last.bias" differs at update 10)");
      }
    }
  }
}

TEST_CASE("rank 0 alone may change the weights when training is over") {
  for (const bool is_prepared : {true, false}) {
    CAPTURE(is_prepared);
    const Scratch scratch;
    const auto runtime = start();
    Mlp net;
    const auto model = runtime->prepare(net);
    optim::AdamW adamw(net.parameters());
    const auto optimizer = is_prepared ? std::optional(runtime->prepare(adamw)) : std::nullopt;
    runtime->backward(model(input_of(*runtime, runtime->rank())).mean());
    is_prepared ? optimizer->step() : void(adamw.step());
    const Tensor& weight = net.last->weight;
    if (runtime->is_main()) (weight.is_cpu() ? weight.data() : weight.detach()).zero_();
    CHECK(error_of([&] { model.save(scratch.path / "model.safetensors"); }) == "no error");
  }
}

TEST_CASE("each rank may disturb the weights for a pass, if it puts them back for the update") {
  for (const std::string sharding : {"ddp", "zero1"}) {
    CAPTURE(sharding);
    const Bench bench(sharded(sharding));
    const Tensor weight = bench.net.last->weight.detach();
    for (int made = 0; made < 5; ++made) {
      const Tensor kept = weight.clone();
      weight.add_(bench.runtime->rank());
      bench.runtime->backward(bench.loss());
      weight.copy_(kept);
      bench.optimizer.step();
    }
    CHECK(same_on_all_ranks(*bench.runtime, weights_of(bench.model)));
  }
}

TEST_CASE("on the CPU, a write through data() on one rank is named before an update hides it") {
  if (world_size() == 1 || !start()->device().is_cpu()) return;
  const std::string error = error_of_run(sharded("zero1"), [](Bench& bench, int made) {
    if (made == 10 && bench.runtime->is_main()) bench.net.last->weight.data().mul_(0.5);
  });
  CHECK_HAS(error, R"("last.weight" differs at update 10)");
}

TEST_CASE("a tensor that is trained without being prepared is mentioned, and an input is not") {
  if (world_size() == 1) return;
  for (const bool is_trained : {true, false}) {
    const Bench bench({});
    const Tensor temperature = torch::ones({1}, bench.runtime->device()).requires_grad_();
    optim::AdamW own({temperature});
    const std::string said = warnings_of(*bench.runtime, [&] {
      for (int made = 0; made < 3; ++made) {
        const Tensor input = input_of(*bench.runtime, made).requires_grad_();
        bench.runtime->backward((bench.model(input) / temperature).mean());
        bench.optimizer.step();
        if (is_trained) own.step();
      }
    });
    CHECK(said.starts_with("xlaunch: a tensor (Float[1]) that is not prepared") == is_trained);
    CHECK(said.empty() == !is_trained);
  }
}

TEST_CASE("a rank that leaves out a step is named") {
  if (world_size() == 1) return;
  for (const auto& sharding : kShardings) {
    for (const bool clips : {false, true}) {
      INFO(sharding, ", clipping: ", clips);
      const std::string error = error_of_run(sharded(sharding), [&](Bench& bench, int made) {
        if (made != 10) return;
        bench.runtime->backward(bench.loss());
        if (!is_last(*bench.runtime)) {
          if (clips) bench.optimizer.clip_grad_norm(1);
          bench.optimizer.step();
        }
        bench.optimizer.zero_grad();
      });
      // Under hybrid, the other groups only hear that this one has failed.
      if (sharding == "hybrid" && world_size() == 4 && start()->rank() < 2) continue;
      CHECK_HAS(error, "optimizer.step()");
      CHECK_HAS(error, last_rank() + ':');
    }
  }
}

TEST_CASE("under hybrid, a rank that leaves out a step for a call of all ranks is named on all") {
  if (world_size() == 1) return;
  const std::string error = error_of([] {
    const Bench bench(sharded("hybrid"));
    bench.runtime->backward(bench.loss());
    is_last(*bench.runtime) ? bench.runtime->barrier() : bench.optimizer.step();
  });
  CHECK_HAS(error, "optimizer.step()");
  CHECK_HAS(error, last_rank() + ": barrier");
}

TEST_CASE("under hybrid, a forward pass beside a call of all ranks is named") {
  if (world_size() != 4) return;
  const std::string error = error_of([] {
    const Bench bench(sharded("hybrid"));
    is_last(*bench.runtime) ? void(bench.loss()) : bench.runtime->barrier();
  });
  if (start()->rank() < 2) return;
  CHECK_HAS(error, "rank 2: barrier");
  CHECK_HAS(error, "rank 3: the gathering of");
}

TEST_CASE("learning rates that differ are named") {
  if (world_size() == 1) return;
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const std::string error = error_of_run(sharded(sharding), [](Bench& bench, int made) {
      if (made == 19 && is_last(*bench.runtime)) bench.sgd.param_groups()[0].options().set_lr(0.25);
    });
    CHECK_HAS(error, "the learning rate differs");
    CHECK_HAS(error, last_rank() + ": 0.25");
  }
}

TEST_CASE("a rank that is on another batch is named") {
  if (world_size() == 1) return;
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const std::string error = error_of([&] {
      const Bench bench(sharded(sharding));
      const auto loader = bench.runtime->prepare(Rows(pattern({48, 4}), torch::zeros({48})),
                                                 {.global_batch_size = 12});
      if (is_last(*bench.runtime)) (void)loader.next();
      bench.runtime->backward(bench.model(loader.next().data).mean());
    });
    CHECK_HAS(error, "the batch differs");
    CHECK_HAS(error, last_rank() + ": from sample 12 of epoch 0");
  }
}

TEST_CASE("an embedding with max_norm is named, unless every rank looks up the same rows") {
  for (const auto& sharding : kShardings) {
    for (const bool same_rows : {false, true}) {
      INFO(sharding, ", the same rows: ", same_rows);
      int updates = 0;
      const std::string error = error_of([&] {
        const auto runtime = start(sharded(sharding));
        const auto model =
            runtime->prepare(nn::Embedding(nn::EmbeddingOptions(8, 4).max_norm(0.1)));
        optim::SGD sgd(model->parameters(), 0.1);
        const auto optimizer = runtime->prepare(sgd);
        for (; updates < 3; ++updates) {
          runtime->backward(
              model(torch::tensor({same_rows ? 0 : runtime->rank()}, runtime->device())).sum());
          optimizer.step();
        }
      });
      const bool is_right = same_rows || world_size() == 1;
      CHECK_HAS(error, is_right ? "no error" : R"("weight" differs at update 0)");
      CHECK((updates < 3) == !is_right);
    }
  }
}

TEST_CASE("a layer that is replaced after prepare is named") {
  if (world_size() == 1) return;
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const std::string error = error_of_run(sharded(sharding), [](Bench& bench, int made) {
      if (made != 10) return;
      bench.net.last = bench.net.replace_module("last", nn::Linear(6, 2));
      bench.net.last->to(bench.runtime->device());
    });
    CHECK_HAS(error, R"("last.weight", which is not prepared, (and 1 more) differs at update 11)");
  }
}

TEST_SUITE_END();
