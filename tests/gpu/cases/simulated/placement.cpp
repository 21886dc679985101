// Which GPU and which stream the runtime's own work goes to.
#include <future>

#include "tests/gpu/cases/benches.h"
#include "tests/gpu/cases/streams.h"
#include "tests/sim/control.h"

namespace {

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

TEST_CASE("an upload does not queue behind the loop's kernels") {
  const auto runtime = start();
  const auto loader =
      runtime->prepare(rows_on(torch::kCPU), {.batch_size_per_rank = 2, .workers = 1});
  const c10::Stream idle = side_stream(runtime->device());
  const c10::StreamGuard on_busy(side_stream(runtime->device()));
  sim::launch_endless_kernel();
  (void)loader.next();
  const c10::StreamGuard on_idle(idle);
  (void)loader.next();
  CHECK(idle.query());
}

TEST_CASE("a loop on another thread stays on its rank's GPU") {
  for (const auto& sharding : kShardings) {
    CAPTURE(sharding);
    Bench bench(sharded(sharding), {.bucket_cap_mb = 0});
    const auto loop = [&] {
      bench.runtime->open_log("another thread", {.progress = false});
      bench.runtime->log({{"loss", bench.loss()}});
      bench.runtime->flush_log();
      return error_after_epoch(bench, rows_on(torch::kCPU), 0);
    };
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

TEST_SUITE_END();
