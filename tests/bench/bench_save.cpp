// Prints how long training stands still for a checkpoint of 25M parameters with AdamW (300 MB),
// when it is saved in the background and when it is not.
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <xlaunch/runtime.h>

#include <chrono>

namespace {

constexpr std::int64_t kUpdatesASave = 10;
constexpr std::int64_t kSaves = 7;

/// The median, over the saves, of all the time spent in save_if_due from one to the next.
double stall_ms(xlaunch::Runtime& runtime, const std::filesystem::path& folder,
                bool in_background) {
  torch::nn::Sequential net;
  for (int layer = 0; layer < 6; ++layer) net->push_back(torch::nn::Linear(2048, 2048));
  torch::optim::AdamW adamw(net->parameters());
  const auto model = runtime.prepare(net);
  const auto optimizer = runtime.prepare(adamw);
  auto checkpoints = runtime.checkpoints(
      folder, {.every_updates = kUpdatesASave, .in_background = in_background}, model, optimizer);
  std::vector<double> stalls(kSaves + 1);
  while (optimizer.updates() + 1 < kUpdatesASave * (kSaves + 1)) {
    runtime.backward(model(torch::randn({64, 2048}, runtime.device())).square().mean());
    optimizer.step();
    runtime.barrier();
    const auto start = std::chrono::steady_clock::now();
    checkpoints.save_if_due();
    runtime.barrier();
    stalls[optimizer.updates() / kUpdatesASave] +=
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(stalls.begin() + 1, stalls.end());
  return stalls[1 + kSaves / 2];
}

}  // namespace

/// Takes a new folder to save in.
int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    const std::filesystem::path folder = arguments.at(0);
    const double blocking = stall_ms(runtime, folder / "blocking", false);
    const double background = stall_ms(runtime, folder / "background", true);
    runtime.print(R"({"blocking_ms": )", blocking, R"(, "background_ms": )", background, '}');
  });
}
