// The job that `xlaunch doctor` starts: the ranks meet, and check and time two all-reduces. On an
// XLA device they first run a small program.
#include <ATen/ops/arange.h>
#include <ATen/ops/equal.h>
#include <torch/version.h>
#include <xlaunch/runtime.h>

#include <algorithm>
#include <chrono>
#include <iomanip>

#include "lib/contract/worker_env.h"
#include "runtime/device/open.h"

namespace {

constexpr int kRounds = 5;

/// The seconds of the fastest round. The values are small whole numbers, so the sums are exact.
double check_all_reduce(const xlaunch::Runtime& runtime, std::int64_t elements) {
  using Clock = std::chrono::steady_clock;
  const at::Tensor pattern = at::arange(elements).remainder(7).add(1).to(at::kFloat);
  const auto weight = [](int rank) { return rank % 5 + 1; };
  int total = 0;
  for (int rank = 0; rank < runtime.world_size(); ++rank) total += weight(rank);

  auto fastest = Clock::duration::max();
  for (int round = 0; round < kRounds; ++round) {
    const at::Tensor values = pattern.mul(weight(runtime.rank())).to(runtime.device());
    runtime.barrier();
    const auto began = Clock::now();
    runtime.all_reduce_(values);
    (void)values[0].item<float>();  // waits for a GPU
    fastest = std::min(fastest, Clock::now() - began);
    if (!at::equal(values.cpu(), pattern.mul(total))) {
      throw std::runtime_error("the " + runtime.backend_name() +
                               " backend gave wrong sums; try another --backend, and check the "
                               "hardware");
    }
  }
  return std::chrono::duration<double>(fastest).count();
}

/// A layer's output and gradient. Whole numbers this small are exact in any precision.
at::Tensor small_program(c10::Device device) {
  const auto matrix = [&](int period) {
    return at::arange(64).remainder(period).sub(1).view({8, 8}).to(at::kFloat).to(device);
  };
  const at::Tensor weights = matrix(3).requires_grad_();
  const at::Tensor output = matrix(5).mm(weights).relu();
  output.sum().backward();
  return output.detach().add(weights.grad()).cpu();
}

void check_plugin(const xlaunch::Runtime& runtime) {
  // The public API does not describe a device, and a second handle on it shares the plugin.
  const auto device = xlaunch::detail::open_device(
      runtime.device(), xlaunch::read_worker_settings(xlaunch::current_environment()),
      xlaunch::StatusPage::attach(""));
  runtime.print("      ", device->describe());
  if (!at::equal(small_program(runtime.device()), small_program(at::kCPU))) {
    throw std::runtime_error(
        "a small program gave another result than on the CPU; try another release of the plugin");
  }
  runtime.barrier();
  runtime.print("      a small program ran on it, and gave the CPU's result");
}

void probe(xlaunch::Runtime& runtime) {
  if (runtime.device().is_privateuseone()) check_plugin(runtime);
  constexpr std::int64_t kFloatsInKibibyte = 256;
  const double small = check_all_reduce(runtime, 4 * kFloatsInKibibyte);
  const double large = check_all_reduce(runtime, 4096 * kFloatsInKibibyte);
  runtime.print("      libtorch ", TORCH_VERSION, ": ", runtime.world_size(), " x ",
                runtime.device().type(), " over ", runtime.backend_name(), std::fixed,
                std::setprecision(3), "; 4 KiB took ", small * 1e3, " ms, and 4 MiB ", large * 1e3,
                " ms");
}

}  // namespace

int main() { return xlaunch::run(probe); }
