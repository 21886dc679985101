// Fillers, metrics, and the matching of a loss to its batch.
#include <torch/nn/modules/batchnorm.h>

#include "tests/runtime/support/training.h"

namespace {

Rows numbered(std::int64_t samples) { return {pattern({samples, 4}), torch::arange(samples)}; }

}  // namespace

TEST_SUITE_BEGIN("drift");

TEST_CASE("a filler reaches no rank's batch-norm statistics") {
  for (const auto& sharding : kShardings) {
    for (const bool broadcasts : {true, false}) {
      INFO(sharding, ", broadcast_buffers: ", broadcasts);
      const auto runtime = start(sharded(sharding));
      const auto model = runtime->prepare(nn::BatchNorm1d(4), {.broadcast_buffers = broadcasts});
      optim::SGD sgd(model->parameters(), 0.1);
      const auto optimizer = runtime->prepare(sgd);
      // Only the last rank's stream goes on after its first batch.
      const auto batch_of = [](int rank, int index) -> std::optional<Tensor> {
        if (index >= (rank == world_size() - 1 ? 3 : 1)) return std::nullopt;
        return pattern({5, 4}, index) + index;
      };
      int taken = 0;
      for (const Tensor& batch :
           runtime->prepare_stream([&] { return batch_of(runtime->rank(), taken++); })) {
        runtime->backward(model(batch).square().mean());
        optimizer.step();
      }
      nn::BatchNorm1d plain(4);
      for (int index = 0;
           const auto batch = batch_of(broadcasts ? world_size() - 1 : runtime->rank(), index);
           ++index)
        plain(*batch);
      CHECK(distance(model->buffers(), plain->buffers()) < kRounding);
    }
  }
}

TEST_CASE("sum_for_metrics counts each sample once, and a sum by hand is warned of") {
  const auto runtime = start();
  const auto loader = runtime->prepare(numbered(9), {.global_batch_size = 4});
  const torch::NoGradGuard no_grad;
  Tensor sum = torch::zeros({}, at::kLong).to(runtime->device());
  std::int64_t samples = 0;
  const auto evaluate = [&](bool by_hand) {
    return warnings_of(*runtime, [&] {
      for (const auto& batch : loader) {
        if (by_hand) continue;
        sum += runtime->sum_for_metrics(batch.target.sum());
        samples += runtime->sum_for_metrics(batch.target.size(0));
      }
      (void)runtime->sum_for_metrics(sum);
    });
  };
  CHECK(evaluate(false).empty());
  CHECK(sum.item<int>() == 36);
  CHECK(samples == 9);
  if (world_size() > 1) CHECK_HAS(evaluate(true), "use runtime.sum_for_metrics()");
  CHECK(evaluate(true).empty());
}

TEST_CASE("gather_for_metrics pads rows to the widest") {
  const auto runtime = start();
  const std::int64_t ranks = runtime->size();
  const std::int64_t rank = runtime->rank();
  const Tensor expected = torch::full({ranks, ranks, ranks}, -100);
  for (std::int64_t other = 0; other < ranks; ++other)
    expected[other].narrow(0, 0, other + 1).narrow(1, 0, ranks - other).fill_(other);
  const Tensor own = torch::full({1, rank + 1, ranks - rank}, rank, runtime->device());
  CHECK(distance(runtime->gather_for_metrics(own, -100), expected) == 0);
  for (const auto& batch : runtime->prepare(numbered(1), {.global_batch_size = 4})) {
    const Tensor gathered = runtime->gather_for_metrics(batch.data.repeat({1, rank + 1}));
    CHECK(distance(gathered, pattern({1, 4})) == 0);
  }
}

TEST_CASE("a loss with class weights takes their sum as its count, as a tensor or a number") {
  for (const auto& sharding : kShardings) {
    for (const bool as_tensor : {true, false}) {
      INFO(sharding, ", as a tensor: ", as_tensor);
      Bench bench(sharded(sharding, {{"ACCUMULATION_STEPS", "2"}}));
      const auto device = bench.runtime->device();
      const Rows rows(pattern({11, 4}), torch::arange(11) % 3 % 2);
      const Tensor weights = torch::tensor({0.011F, 0.07F}, device);
      for (const auto& batch : bench.runtime->prepare(rows, {.global_batch_size = 11})) {
        const Tensor loss =
            torch::cross_entropy_loss(bench.model(batch.data), batch.target, weights);
        const Tensor count = weights.index_select(0, batch.target).sum();
        as_tensor ? bench.runtime->backward(loss, count)
                  : bench.optimizer.backward(loss, count.item<double>());
        bench.optimizer.step();
      }
      torch::cross_entropy_loss(bench.twin.forward(rows.inputs.to(device)), rows.targets.to(device),
                                weights)
          .backward();
      optim::SGD(bench.twin.parameters(), 0.1).step();
      CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
      CHECK_ERROR(bench.runtime->backward(bench.loss(), NAN), "a count from 0 up");
      CHECK_ERROR(bench.runtime->backward(bench.loss(), weights), "must be one number");
    }
  }
}

TEST_CASE("reading ahead is refused as soon as it would weight a loss wrongly") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    const Bench bench(sharded(sharding, {{"ACCUMULATION_STEPS", "2"}}));
    // An update of one micro-batch follows one of two.
    const auto loader =
        bench.runtime->prepare(numbered(6L * world_size()), {.batch_size_per_rank = 2});
    const Tensor present = loader.next().data;
    (void)loader.next();
    CHECK_ERROR(bench.runtime->backward(bench.model(present).mean()),
                "cannot be matched to its batch");
  }
  Bench bench({});
  const Rows rows = numbered(8L * world_size());
  const auto loader = bench.runtime->prepare(rows, {.batch_size_per_rank = 2, .shuffle = false});
  Tensor present = loader.next().data;
  for (const Tensor& inputs : rows.inputs.to(bench.runtime->device()).chunk(4)) {
    const Tensor ahead = loader.next().data;
    bench.runtime->backward(bench.model(std::exchange(present, ahead)).square().mean());
    bench.optimizer.step();
    bench.twin.zero_grad();
    bench.twin.forward(inputs).square().mean().backward();
    optim::SGD(bench.twin.parameters(), 0.1).step();
  }
  CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
}

TEST_CASE("reading ahead is refused at an epoch's short last batch, and a kept sample is not") {
  if (world_size() != 2) return;
  for (const bool reads_ahead : {true, false}) {
    const Bench bench({});
    const auto loader = bench.runtime->prepare(numbered(4 * 4 + 3), {.global_batch_size = 4});
    Tensor kept = loader.next().data;
    const std::string error = error_of([&] {
      while (bench.optimizer.updates() < 9) {
        const Tensor next = loader.next().data;
        const Tensor used = reads_ahead ? std::exchange(kept, next) : next;
        bench.runtime->backward(bench.model(used).mean());
        bench.optimizer.step();
      }
    });
    CHECK_HAS(error, reads_ahead ? "cannot be matched to its batch" : "no error");
    CHECK(bench.optimizer.updates() == (reads_ahead ? 3 : 9));
  }
}

TEST_CASE("batches that a program only keeps are not taken for reading ahead") {
  for (const bool is_transformed : {true, false}) {
    CAPTURE(is_transformed);
    const Bench bench({});
    const auto loader = bench.runtime->prepare(numbered(19), {.global_batch_size = 4});
    std::vector<torch::data::Example<>> kept;
    for (const auto& batch : loader) kept.push_back(batch);
    for (const auto& batch : loader) {
      kept.push_back(batch);
      if (kept.size() == 6) continue;
      bench.runtime->backward(bench.model(is_transformed ? batch.data * 2 : batch.data).mean());
      bench.optimizer.step();
    }
    CHECK(bench.optimizer.updates() == 4);
  }
  const Bench bench(Settings{{"ACCUMULATION_STEPS", "2"}});
  const auto loader = bench.runtime->prepare(numbered(32), {.batch_size_per_rank = 2});
  const Tensor sample = loader.next().data;
  CHECK(error_of([&] { bench.runtime->backward(bench.model(loader.next().data).mean()); }) ==
        "no error");
}

TEST_CASE("an evaluation on the training loader may not come between a batch and its loss") {
  const Bench bench(Settings{{"ACCUMULATION_STEPS", "2"}});
  const auto loader =
      bench.runtime->prepare(numbered(2L * world_size()), {.batch_size_per_rank = 2});
  const auto evaluate = [&] {
    const torch::NoGradGuard no_grad;
    for (const auto& batch : loader) (void)bench.runtime->sum_for_metrics(batch.target.sum());
  };
  evaluate();
  bench.runtime->backward(bench.model(loader.next().data).mean());
  bench.optimizer.step();
  evaluate();
  const Tensor loss = bench.model(loader.next().data * 2).mean();
  evaluate();
  CHECK_ERROR(bench.runtime->backward(loss), "give an evaluation a loader of its own");
}

TEST_SUITE_END();
