// Times an fp32 all-reduce of three sizes on the c10d backend, and prints a JSON line for each.
// With "once", it does one small all-reduce and says so: start-up is timed to that line.
#include <ATen/ops/zeros.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "tests/bench/timing.h"

int main(int argc, char** argv) {
  const bool once = argc > 1 && std::string_view(argv[1]) == "once";
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    if (once) {
      runtime.print("reduced ", runtime.all_reduce(1));
      return;
    }
    for (const std::int64_t kibibytes : {4, 1024, 25 * 1024}) {
      std::vector<at::Tensor> tensors{at::zeros({kibibytes * 256}, runtime.device())};
      const double time = bench::median_microseconds(
          runtime, 0.5, [&] { runtime.backend()->allreduce(tensors)->wait(); });
      runtime.print(R"({"kib": )", kibibytes, R"(, "us": )", std::fixed, time, '}');
    }
  });
}
