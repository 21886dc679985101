// A training loop in which rank 1's GPU, or NCCL there, fails in the way that the argument names.
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <xlaunch/runtime.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "tests/sim/control.h"

namespace {

using sim::NcclFault;

struct Fault {
  int update;  // before which it strikes; 0 is before the runtime starts
  std::function<void()> strike;
  bool reads_loss = false;
  bool calls_backend = false;
};

constexpr int kUpdates = 6;

/// So that a short time-out is not spent on a rank that is slow to load.
void await_all_ranks(int own, int ranks) {
  std::ofstream("loaded" + std::to_string(own)).close();
  for (int rank = 0; rank < ranks; ++rank) {
    while (!std::filesystem::exists("loaded" + std::to_string(rank)))
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void train(xlaunch::Runtime& runtime, const Fault& fault) {
  const auto model = runtime.prepare(torch::nn::Linear(512, 512));
  torch::optim::AdamW adamw(model->parameters());
  const auto optimizer = runtime.prepare(adamw);
  // A loop that reads its own loss has no log and no checkpoints to wait in.
  std::optional<xlaunch::Checkpoints> checkpoints;
  if (!fault.reads_loss && fault.update < kUpdates) {
    runtime.open_log("out", {.progress = false});
    checkpoints.emplace(runtime.checkpoints(
        "out/checkpoints", {.every_updates = 2, .in_background = false}, model, optimizer));
  }
  for (int update = 1; update <= kUpdates; ++update) {
    if (update == fault.update && runtime.rank() == 1 % runtime.size()) fault.strike();
    if (fault.calls_backend) {
      std::vector<at::Tensor> ones{torch::ones({1}, runtime.device())};
      runtime.backend()->allreduce(ones)->wait();
      runtime.print(ones[0].item<double>());
    }
    const auto loss = model(torch::ones({1, 512}, runtime.device())).mean() / 100;
    runtime.backward(loss);
    optimizer.step();
    if (fault.reads_loss) runtime.print(loss.item<double>());
    if (!checkpoints) continue;
    runtime.log({{"loss", loss}});
    checkpoints->save_if_due();
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto nccl = [](NcclFault fault) { return [fault] { sim::inject(fault); }; };
  const std::map<std::string, Fault> faults = {
      {"none", {-1}},
      {"endless_kernel", {3, sim::launch_endless_kernel}},
      {"endless_kernel_under_item", {3, sim::launch_endless_kernel, true}},
      {"endless_own_collective", {1, sim::launch_endless_kernel, true, true}},
      {"endless_last_kernel", {kUpdates, sim::launch_endless_kernel}},
      {"failed_call", {3, nccl(NcclFault::kFailedCall)}},
      {"failed_network", {4, nccl(NcclFault::kFailedNetwork)}},
      {"frozen_start", {0, nccl(NcclFault::kFrozenStart)}},
      {"unreachable_start", {0, nccl(NcclFault::kUnreachableStart)}},
      {"no_memory", {1, [] { sim::limit_memory(100000); }}},
  };
  const Fault& fault = faults.at(argc > 1 ? argv[1] : "");
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread runs yet
  const int rank = std::stoi(std::getenv("RANK"));
  await_all_ranks(rank, std::stoi(std::getenv("WORLD_SIZE")));
  // NOLINTEND(concurrency-mt-unsafe)
  if (fault.update == 0 && rank == 1) fault.strike();
  if (argc == 2) return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, fault); });
  xlaunch::Runtime runtime;  // with a further argument, nothing catches an exception
  train(runtime, fault);
}
