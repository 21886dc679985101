// What an update asks of the GPU, by the simulator's counts.
#include <torch/nn/modules/container/sequential.h>

#include "tests/gpu/cases/benches.h"
#include "tests/sim/control.h"

namespace {

constexpr std::int64_t kWidth = 64;
constexpr std::int64_t kLayers = 8;
constexpr std::int64_t kRowsPerRank = 2;

/// The fourth update of a loop with a loader, clipping, a schedule, a log and checkpoints.
sim::Counters steady_update(const Settings& settings) {
  const auto runtime = start(settings);
  nn::Sequential net;
  while (std::cmp_less(net->size(), kLayers)) net->push_back(nn::Linear(kWidth, kWidth));
  optim::AdamW adamw(net->parameters());
  const auto model = runtime->prepare(net, {.bucket_cap_mb = 0.02});
  const auto optimizer = runtime->prepare(adamw);
  const auto loader = runtime->prepare(Rows(pattern({200, kWidth}), torch::zeros({200})),
                                       {.batch_size_per_rank = kRowsPerRank});
  optimizer.set_schedule(xlaunch::warmup_schedule(10));
  runtime->open_log("steady", {.progress = false});
  auto checkpoints = runtime->checkpoints("steady/checkpoints", model, optimizer, loader);
  for (std::int64_t update = 1; update <= 4; ++update) {
    sim::reset_counters();
    while (optimizer.updates() < update) {
      const Tensor loss = model(loader.next().data).square().mean();
      runtime->backward(loss);
      runtime->log({{"loss", loss}, {"norm", optimizer.clip_grad_norm(1)}});
      optimizer.step();
      optimizer.zero_grad();
      checkpoints.save_if_due();
    }
  }
  return sim::counters();
}

}  // namespace

TEST_SUITE_BEGIN("gpu");

TEST_CASE("a steady update makes no blocking wait, and moves only its batch and a few numbers") {
  for (const auto& sharding : kShardings) {
    for (const std::string precision : {"fp32", "bf16", "fp16"}) {
      for (const int batches : {1, 2}) {
        INFO(sharding, ", ", precision, ", accumulating ", batches);
        const sim::Counters counted = steady_update(sharded(
            sharding, {{"PRECISION", precision}, {"ACCUMULATION_STEPS", std::to_string(batches)}}));
        CHECK(counted.launches > 3 * kLayers);
        CHECK(counted.blocking_waits == 0);
        CHECK(counted.bytes_to_device == batches * kRowsPerRank * (kWidth + 1) * 4);
        // The drift check takes a fingerprint of each tensor in this update.
        CHECK(counted.bytes_to_host <= 32 + 2 * kLayers * 8);
      }
    }
  }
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

TEST_CASE("each stage of sharding holds less of the GPU's memory") {
  if (world_size() == 1) return;
  std::int64_t before = INT64_MAX;
  for (const std::string sharding : {"ddp", "zero1", "zero2", "zero3"}) {
    CAPTURE(sharding);
    const std::int64_t peak = steady_update(sharded(sharding)).peak_bytes;
    CHECK(peak < before);
    before = peak;
  }
}

TEST_CASE("the counts are those of a few operators counted by hand") {
  const auto runtime = start();
  const Tensor on_host = torch::ones({1000});
  const Tensor first = on_host.to(runtime->device());
  sim::reset_counters();
  const Tensor tensor = on_host.to(runtime->device());
  const std::int64_t held = sim::counters().peak_bytes;
  runtime->all_reduce_(tensor);
  CHECK((tensor + first).cpu()[0].item<int>() == runtime->size() + 1);
  const sim::Counters counted = sim::counters();
  CHECK(counted.launches == 4);
  CHECK(counted.blocking_waits == 2);
  CHECK(counted.bytes_to_device == 4000);
  CHECK(counted.bytes_to_host == 4000);
  CHECK(counted.bytes_in_collectives == 4000);
  CHECK(counted.peak_bytes == held + 4096);
}

TEST_CASE("NCCL refuses 16-bit integers") {
  const auto runtime = start();
  CHECK_ERROR(runtime->all_reduce(torch::ones({2}, at::kShort).to(runtime->device())), "Short");
}

TEST_SUITE_END();
