// Loops whose streams and threads are not the usual ones.
#include <ATen/cuda/Sleep.h>
#include <torch/csrc/autograd/autograd.h>

#include <thread>

#include "tests/gpu/cases/benches.h"
#include "tests/gpu/cases/streams.h"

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
  const c10::Stream other = side_stream(runtime->device());
  std::vector<Tensor> batches;
  {
    const auto loader =
        runtime->prepare(rows, {.batch_size_per_rank = 2, .shuffle = false, .workers = 1});
    for (const bool is_on_other : {false, true, true, true, false}) {
      const c10::OptionalStreamGuard guard(is_on_other ? std::optional(other) : std::nullopt);
      batches.push_back(loader.next().data * 1);
    }
  }
  other.synchronize();  // once the worker has queued its last read
  const Tensor own = rows.inputs.view({6, runtime->size(), 2, 4}).select(1, runtime->rank());
  CHECK(distance(torch::stack(batches), own.slice(0, 0, 5)) == 0);
}

TEST_CASE("a tensor may be changed as soon as it has been sent") {
  const auto runtime = start();
  if (runtime->size() == 1 || runtime->rank() > 1) return;
  const Tensor message = torch::full({4}, runtime->rank(), runtime->device());
  runtime->rank() == 1 ? runtime->send(message, 0) : runtime->receive_(message, 1);
  CHECK(message.add_(1).sum().item<int>() == 8);
}

TEST_CASE("under zero3, a unit on its way is left out, or has a weight replaced") {
  Bench bench(sharded("zero3"), {.bucket_cap_mb = 0});
  const Tensor input = input_of(*bench.runtime, 0);
  const auto check = [&](bool with_extra) {
    CHECK(distance(bench.model(input, with_extra), bench.twin.forward(input, with_extra)) == 0);
  };
  check(false);
  {
    const auto scope = bench.model.scope();
    for (Mlp* net : {&bench.net, &bench.twin})
      net->last->bias.set_data(torch::ones({2}, input.device()));
    (void)bench.net.extra->bias.sum();  // frees `last`
    (void)bench.net.first->bias.sum();  // prefetches it
    check(false);
  }
  for (const bool with_extra : {true, false}) check(with_extra);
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

// For tests/gpu/check.py, which requires that the launcher ends the job before the kernel does.
TEST_CASE("rank 1's GPU is busy for minutes" * doctest::skip()) {
  const Bench bench({});
  const Tensor loss = bench.loss();  // first, as its input's upload would hold the host up
  if (bench.runtime->rank() == 1) at::cuda::sleep(300'000'000'000);
  bench.runtime->backward(loss);
  CHECK(bench.net.last->bias.grad().isfinite().all().item<bool>());
}
