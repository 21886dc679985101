// Loops whose streams and threads are not the usual ones.
#include <torch/csrc/autograd/autograd.h>

#include <future>
#include <thread>

#include "tests/gpu/cases/streams.h"
#include "tests/runtime/cases/training.h"
#include "tests/sim/control.h"

namespace {

/// Trains for an epoch on `rows`, as the twin does, and returns how far apart they end.
double error_after_epoch(Bench& bench, const Rows& rows, int workers) {
  auto& runtime = *bench.runtime;
  const std::int64_t batch_size = 2L * runtime.size();
  for (const auto& batch : runtime.prepare(
           rows, {.global_batch_size = batch_size, .shuffle = false, .workers = workers})) {
    runtime.backward(bench.model(batch.data).square().mean());
    bench.optimizer.step();
  }
  for (const Tensor& inputs : rows.inputs.to(runtime.device()).split(batch_size)) {
    bench.twin.zero_grad();
    bench.twin.forward(inputs).square().mean().backward();
    optim::SGD(bench.twin.parameters(), 0.1).step();
  }
  return distance(weights_of(bench.model), bench.twin.parameters());
}

Rows rows_on(torch::Device device) {
  const std::int64_t samples = 12L * world_size();
  // The product is a kernel that the host does not wait for.
  return {pattern({samples, 4}).to(device) * 1, torch::zeros({samples}, device)};
}

struct MadeOnCurrentGpu : torch::data::datasets::Dataset<MadeOnCurrentGpu> {
  torch::data::Example<> get(std::size_t /*index*/) override {
    return {torch::ones({}, torch::kCUDA), torch::ones({})};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 8; }
};

bool uses_only_its_gpu(const xlaunch::Runtime& runtime) {
  return sim::gpus_in_use() == std::uint64_t{1} << runtime.device().index();
}

}  // namespace

TEST_SUITE_BEGIN("gpu");

TEST_CASE("a stream may refill one pinned buffer") {
  const auto runtime = start();
  const Tensor buffer = torch::zeros({1}).pin_memory();
  const auto loader = runtime->prepare_stream([&] { return std::optional(buffer.add_(1)); });
  std::vector<Tensor> batches;
  while (batches.size() < 4) batches.push_back(loader.next());
  CHECK(distance(torch::cat(batches), torch::arange(1, 5)) == 0);
}

TEST_CASE("a loop on a stream of its own") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding), {.bucket_cap_mb = 0});
    const c10::StreamGuard on_side(side_stream(bench.runtime->device()));
    CHECK(error_after_epoch(bench, rows_on(torch::kCPU), 2) < kRounding);
  }
}

TEST_CASE("workers read a data set on the GPU, for a loop on a stream of its own") {
  Bench bench({});
  const c10::StreamGuard on_side(side_stream(bench.runtime->device()));
  CHECK(error_after_epoch(bench, rows_on(bench.runtime->device()), 2) < kRounding);
}

TEST_CASE("batches that were read ahead on one stream are used on another") {
  const auto runtime = start();
  const Rows rows = rows_on(runtime->device());
  const auto loader =
      runtime->prepare(rows, {.batch_size_per_rank = 2, .shuffle = false, .workers = 1});
  const c10::Stream other = side_stream(runtime->device());
  std::vector<Tensor> batches{loader.next().data * 1};
  {
    const c10::StreamGuard on_other(other);
    while (batches.size() < 4) batches.push_back(loader.next().data * 1);
  }
  batches.push_back(loader.next().data * 1);
  other.synchronize();
  const Tensor own = rows.inputs.view({6, runtime->size(), 2, 4}).select(1, runtime->rank());
  CHECK(distance(torch::stack(batches), own.slice(0, 0, 5)) == 0);
}

TEST_CASE("a checkpoint holds the weights that the GPU had yet to compute") {
  const auto runtime = start();
  const auto model = runtime->prepare(nn::Linear(256, 256));
  auto checkpoints = runtime->checkpoints("queued", model);
  model->weight.detach().fill_(2);
  checkpoints.save();
  model->weight.detach().zero_();
  checkpoints.resume();
  CHECK(distance(model->weight, torch::full({256, 256}, 2)) == 0);
}

TEST_CASE("a loop on another thread stays on its rank's GPU") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding), {.bucket_cap_mb = 0});
    const auto loop = [&] { return error_after_epoch(bench, rows_on(torch::kCPU), 0); };
    CHECK(std::async(std::launch::async, loop).get() < kRounding);
    CHECK(uses_only_its_gpu(*bench.runtime));
  }
}

TEST_CASE("to a loader's workers, kCUDA means their rank's GPU") {
  const auto runtime = start();
  const auto loader = runtime->prepare(MadeOnCurrentGpu(), {.global_batch_size = 8, .workers = 1});
  CHECK(loader.next().data.mean().item<int>() == 1);
  CHECK(uses_only_its_gpu(*runtime));
}

TEST_CASE("under zero3, a gather on the CPU and a branch on the GPU keep one order") {
  for (const bool through_runtime : {true, false}) {
    CAPTURE(through_runtime);
    const Bench bench(sharded("zero3"), {.bucket_cap_mb = 0});
    auto& runtime = *bench.runtime;
    const auto scope = bench.model.scope();
    const Tensor on_cpu = torch::ones({1}).requires_grad_();
    const Tensor gathered = runtime.all_gather_with_grad(on_cpu);
    const Tensor scores = bench.model->forward(input_of(runtime, 0).requires_grad_());
    // Given a thread for each branch, rank 0 would finish them in the other order.
    (runtime.is_main() ? gathered : scores).register_hook([](const Tensor& /*gradient*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    });
    const Tensor loss = scores.mean() + gathered.sum().to(runtime.device());
    const Tensor gradient = through_runtime
                                ? (runtime.backward(loss), on_cpu.grad() * runtime.size())
                                : torch::autograd::grad({loss}, {on_cpu, bench.net.first->bias})[0];
    CHECK(gradient.item<double>() == doctest::Approx(runtime.size()));
  }
}

TEST_CASE("gathers on the CPU and on the GPU keep one order") {
  const Bench bench({});
  auto& runtime = *bench.runtime;
  const Tensor on_cpu = torch::ones({1}).requires_grad_();
  const Tensor from_cpu = runtime.all_gather_with_grad(on_cpu);
  const Tensor from_gpu = runtime.all_gather_with_grad(bench.loss());
  (runtime.is_main() ? from_cpu : from_gpu).register_hook([](const Tensor& /*gradient*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
  runtime.backward(from_cpu.sum().to(runtime.device()) + from_gpu.mean());
  CHECK(on_cpu.grad().item<double>() == doctest::Approx(1));
}

TEST_SUITE_END();
