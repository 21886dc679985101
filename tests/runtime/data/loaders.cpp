#include <torch/data/datasets/map.h>
#include <torch/data/transforms/stack.h>

#include "tests/runtime/support/training.h"

namespace {

/// Each sample's target is its index, and its data a random number of its own.
struct Augmented : torch::data::datasets::Dataset<Augmented> {
  explicit Augmented(std::size_t samples) : length(samples) {}
  torch::data::Example<> get(std::size_t index) override {
    if (index == broken) throw std::runtime_error("this sample is broken");
    return {torch::rand({}, xlaunch::sample_generator(index)),
            torch::full({}, static_cast<std::int64_t>(index))};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return length; }
  std::size_t length;
  std::size_t broken = SIZE_MAX;
};

using Loader = xlaunch::Loader<torch::data::Example<>>;

/// What all ranks read in the rest of the epoch, or in its next few batches.
torch::data::Example<> read(const xlaunch::Runtime& runtime, const Loader& loader,
                            std::size_t most = SIZE_MAX) {
  std::vector<Tensor> data;
  std::vector<Tensor> targets;
  for (const auto& batch : loader) {
    CHECK(batch.data.device() == runtime.device());
    data.push_back(runtime.gather_for_metrics(batch.data));
    targets.push_back(runtime.gather_for_metrics(batch.target));
    if (data.size() == most) break;
  }
  return {torch::cat(data).cpu(), torch::cat(targets).cpu()};
}

struct OwnBatch {
  Tensor rows;
  std::string note;
  auto tensors() { return std::tie(rows); }
};

}  // namespace

TEST_SUITE_BEGIN("loaders");

TEST_CASE("evaluation sees every sample once, in the data set's order") {
  for (const std::string accumulation : {"1", "3"}) {
    const auto runtime = start({{"ACCUMULATION_STEPS", accumulation}});
    for (const auto& [samples, batch] : {std::pair(10, 4), {512, 32}, {4, 4}, {1, 8}}) {
      const auto global =
          runtime->prepare(Augmented(samples), {.global_batch_size = batch, .shuffle = false});
      const auto per_rank =
          runtime->prepare(Augmented(samples).map(torch::data::transforms::Stack<>()),
                           {.batch_size_per_rank = batch, .shuffle = false, .workers = 2});
      CHECK(distance(read(*runtime, global).target, torch::arange(samples)) == 0);
      CHECK(distance(read(*runtime, per_rank).target, torch::arange(samples)) == 0);
      CHECK(global.updates_per_epoch() == (samples + batch - 1) / batch);
    }
  }
}

TEST_CASE("the order and the augmentations depend on the seed and the epoch alone") {
  const auto runtime = start({{"SEED", "5"}});
  const auto loader = runtime->prepare(Augmented(100), {.global_batch_size = 7});
  const auto first = read(*runtime, loader);
  const auto second = read(*runtime, loader);
  CHECK(distance(std::get<0>(first.target.sort()), torch::arange(100)) == 0);
  CHECK((first.target == second.target).sum().item<int>() < 10);
  CHECK((first.target == torch::arange(100)).sum().item<int>() < 10);
  CHECK((first.data.index({first.target.argsort()}) != second.data.index({second.target.argsort()}))
            .all()
            .item<bool>());
  // Pinned, on any number of ranks: a resumed run must find the order that it left.
  CHECK(distance(first.target.slice(0, 0, 4), torch::tensor({93, 58, 74, 84})) == 0);

  const auto threaded = runtime->prepare(Augmented(100), {.batch_size_per_rank = 3, .workers = 3});
  read(*runtime, threaded, 2);
  threaded.set_epoch(1);
  const auto head = read(*runtime, threaded, 3);
  CHECK(threaded.epoch() == 1);
  const auto tail = read(*runtime, threaded);
  CHECK(distance(torch::cat({head.target, tail.target}), second.target) == 0);
  CHECK(distance(torch::cat({head.data, tail.data}), second.data) == 0);

  const auto other = start({{"SEED", "6"}});
  CHECK(distance(read(*other, other->prepare(Augmented(100), {.global_batch_size = 7})).target,
                 first.target) > 0);
}

TEST_CASE("one seed gives the same weights everywhere, and each rank its own dropout") {
  const auto runtime = start({{"SEED", "11"}});
  const nn::Linear layer(4, 4);
  CHECK(same_on_all_ranks(*runtime, layer->parameters()));
  CHECK(at::globalContext().defaultGenerator(torch::kCPU).current_seed() == 11);
  runtime->prepare(layer)(input_of(*runtime, 0));
  const auto draws = runtime->all_gather(torch::rand({}, runtime->device()).item<double>());
  CHECK(std::set(draws.begin(), draws.end()).size() == draws.size());
}

TEST_CASE("drop_last, next(), and what is refused") {
  const auto runtime = start();
  const auto loader = runtime->prepare(Augmented(10), {.global_batch_size = 4, .drop_last = true});
  CHECK(read(*runtime, loader).target.numel() == 8);
  for (int batch = 0; batch < 3; ++batch)
    CHECK(runtime->gather_for_metrics(loader.next().target).numel() == 4);
  CHECK(loader.epoch() == 2);

  CHECK_ERROR(runtime->prepare(Augmented(10), {}),
              "either global_batch_size or batch_size_per_rank");
  CHECK_ERROR(runtime->prepare(Augmented(10), {.global_batch_size = 2, .batch_size_per_rank = 2}),
              "they are 2 and 2");
  CHECK_ERROR(runtime->prepare(Augmented(0), {.global_batch_size = 2}), "empty");
  CHECK_ERROR(runtime->prepare(Augmented(3), {.global_batch_size = 4, .drop_last = true}),
              "leaves nothing");
  CHECK_ERROR(xlaunch::sample_generator(0), "only while");
  Augmented faulty(1);
  faulty.broken = 0;
  CHECK_ERROR(runtime->prepare(faulty, {.global_batch_size = 1, .workers = 1}).next(),
              "this sample is broken");
  if (runtime->size() > 1)
    CHECK_ERROR(runtime->prepare(Augmented(runtime->rank() + 5), {.global_batch_size = 2}),
                "rank 1: 6 samples");
}

TEST_CASE("an evaluation inside an update leaves its weighting alone") {
  Bench bench({});
  const Rows rows(pattern({5, 4}), torch::zeros({5}));
  const auto evaluation = bench.runtime->prepare(Augmented(9), {.global_batch_size = 2});
  for (const auto& batch : bench.runtime->prepare(rows, {.global_batch_size = 5})) {
    read(*bench.runtime, evaluation, 1);
    bench.runtime->backward(bench.model(batch.data).square().mean());
  }
  bench.twin.forward(rows.inputs.to(bench.runtime->device())).square().mean().backward();
  CHECK(bench.gradient_error() < kRounding);
}

TEST_CASE("another loader's next() does not take the update over") {
  Bench bench({});
  auto& runtime = *bench.runtime;
  const Rows rows(pattern({12, 4}), torch::zeros({12}));
  const auto training = runtime.prepare(rows, {.global_batch_size = 12});
  const auto other = runtime.prepare(Augmented(9), {.global_batch_size = 1});
  const Tensor inputs = training.next().data;
  {
    const torch::NoGradGuard no_grad;
    (void)other.next();
  }
  runtime.backward(bench.model(inputs).square().mean());
  bench.twin.forward(rows.inputs.to(runtime.device())).square().mean().backward();
  CHECK(bench.gradient_error() < kRounding);

  (void)training.next();
  (void)other.next();
  if (runtime.size() > 1)
    CHECK_ERROR(runtime.backward(bench.loss()), "would weight this loss differently");
  other.end_batch();
  CHECK(runtime.gather_for_metrics(torch::ones({2})).numel() == 2 * runtime.size());
}

TEST_CASE("an epoch is over with its last batch, which is never cut into single samples") {
  const auto runtime = start();
  const auto loader = runtime->prepare(Augmented(11), {.global_batch_size = 8});
  for (int epoch = 1; epoch <= 2; ++epoch) {
    CHECK(read(*runtime, loader, 2).target.numel() == 11);
    CHECK(loader.epoch() == epoch);
  }
  for (int batch = 0; batch < 2; ++batch) CHECK(loader.next().data.size(0) >= 2);
  CHECK(loader.epoch() == 3);
}

TEST_CASE("a stream may fill one buffer again and again") {
  const auto runtime = start({{"ACCUMULATION_STEPS", "2"}});
  const Tensor buffer = torch::zeros({1});
  const auto loader = runtime->prepare_stream([&] { return std::optional(buffer.add_(1)); });
  for (int batch = 1; batch <= 4; ++batch) CHECK(loader.next().item<int>() == batch);
}

TEST_CASE("a rank whose stream is empty gets another's batch as its filler") {
  const auto runtime = start();
  const Tensor rows = torch::arange(4'000'000, torch::kFloat);
  const auto loader = runtime->prepare_stream(
      [&] { return runtime->is_main() ? std::optional(rows) : std::nullopt; });
  CHECK(loader.next()[-1].item<int>() == 3'999'999);
  CHECK(loader.is_filler() == !runtime->is_main());
}

TEST_CASE("streams of uneven length are used up, and an empty one does no harm") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding, {{"ACCUMULATION_STEPS", "2"}}));
    auto& runtime = *bench.runtime;
    const auto batch_of = [](int rank, int index) -> std::optional<OwnBatch> {
      if (index >= std::array{2, 3, 0, 1}.at(rank % 4)) return std::nullopt;
      return OwnBatch{pattern({1 + rank + index, 4}, rank), "text"};
    };
    int taken = 0;
    for (const auto& batch :
         runtime.prepare_stream([&] { return batch_of(runtime.rank(), taken++); })) {
      runtime.backward(bench.model(batch.rows).square().mean());
      bench.optimizer.step();
    }
    for (const int first : {0, 2}) {
      std::vector<Tensor> all;
      for (int i = 0; i < 2 * runtime.size(); ++i) {
        if (const auto batch = batch_of(i / 2, first + i % 2))
          all.push_back(batch->rows.to(runtime.device()));
      }
      if (all.empty()) continue;
      bench.twin.zero_grad();
      bench.twin.forward(torch::cat(all)).square().mean().backward();
      optim::SGD(bench.twin.parameters(), 0.1).step();
    }
    CHECK(distance(weights_of(bench.model), bench.twin.parameters()) < kRounding);
  }
}

TEST_SUITE_END();
