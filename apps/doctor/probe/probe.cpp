// The job that `xlaunch doctor` starts: the ranks meet, and check and time two all-reduces.
#include <ATen/ops/arange.h>
#include <ATen/ops/equal.h>
#include <torch/version.h>
#include <xlaunch/runtime.h>

#include <algorithm>
#include <chrono>
#include <iomanip>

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

void probe(xlaunch::Runtime& runtime) {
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
