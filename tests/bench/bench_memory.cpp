// Trains about 100M parameters with AdamW, and prints the peak resident memory of the fullest rank,
// less what it held before. memory.py runs it under each setting.
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <xlaunch/xlaunch.h>

#include <fstream>

namespace {

namespace nn = torch::nn;

std::int64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  std::int64_t kibibytes = 0;
  while (status >> word && word != field) {
  }
  if (!(status >> kibibytes)) throw std::runtime_error("/proc/self/status has no " + field);
  return kibibytes * 1024;
}

struct Tower : nn::Module {
  Tower(xlaunch::Runtime& runtime, std::int64_t blocks, std::int64_t width, bool recompute_blocks)
      : recomputes(recompute_blocks) {
    for (std::int64_t i = 0; i < blocks; ++i) {
      auto block = std::make_shared<Block>(width);
      layers.push_back(register_module(std::to_string(i), runtime.shard(block)));
    }
  }

  struct Block : nn::Module {
    explicit Block(std::int64_t width)
        : up(register_module("up", nn::Linear(width, 3 * width))),
          down(register_module("down", nn::Linear(3 * width, width))) {}
    torch::Tensor forward(const torch::Tensor& x) { return x + down(torch::gelu(up(x))); }
    nn::Linear up, down;
  };

  torch::Tensor forward(torch::Tensor x) {
    for (const auto& block : layers) {
      const auto run = [block](const torch::Tensor& input) { return block->forward(input); };
      x = recomputes ? xlaunch::recompute(run, x) : run(x);
    }
    return x;
  }

  std::vector<std::shared_ptr<Block>> layers;
  bool recomputes;
};

std::int64_t train(xlaunch::Runtime& runtime, std::int64_t blocks, std::int64_t width,
                   std::int64_t rows, bool recomputes) {
  const auto net = std::make_shared<Tower>(runtime, blocks, width, recomputes);
  torch::optim::AdamW adamw(net->parameters());
  const auto model = runtime.prepare(net);
  const auto optimizer = runtime.prepare(adamw);
  for (int step = 0; step < 3; ++step) {
    runtime.backward(model(torch::randn({rows, width}, runtime.device())).square().mean());
    optimizer.step();
    optimizer.zero_grad();
  }
  std::int64_t parameters = 0;
  for (const auto& parameter : net->parameters()) parameters += parameter.numel();
  return parameters;
}

}  // namespace

/// Takes the rows of a rank's batch, and then "recompute" if that is wanted.
int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    const bool recomputes = arguments.size() > 1 && arguments[1] == "recompute";
    train(runtime, 2, 32, 8, recomputes);  // an idle rank has loaded the same code
    const std::int64_t idle = status_bytes("VmRSS:");
    const std::int64_t parameters =
        train(runtime, 16, 1024, std::stoll(arguments.at(0)), recomputes);
    const std::int64_t peak =
        runtime.all_reduce(status_bytes("VmHWM:") - idle, xlaunch::Reduce::kMax);
    runtime.print(R"({"parameters": )", parameters, R"(, "peak_bytes": )", peak, '}');
  });
}
