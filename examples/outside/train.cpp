// Fits a small network to a sine wave, and keeps its log and checkpoints in a folder:
//
//     xlaunch run -n 2 build/train out
#include <torch/torch.h>
#include <xlaunch/xlaunch.h>

namespace {

class SineWave : public torch::data::Dataset<SineWave> {
 public:
  torch::data::Example<> get(std::size_t index) override {
    const auto x = points_[static_cast<std::int64_t>(index)];
    return {x, x.sin()};
  }
  std::optional<std::size_t> size() const override { return points_.size(0); }

 private:
  torch::Tensor points_ = torch::linspace(-3, 3, 512).unsqueeze(1);
};

void train(xlaunch::Runtime& runtime, const std::filesystem::path& folder) {
  torch::nn::Sequential net(torch::nn::Linear(1, 32), torch::nn::Tanh(), torch::nn::Linear(32, 1));
  torch::optim::AdamW adamw(net->parameters(), 1e-2);
  auto [model, optimizer, loader] =
      runtime.prepare(net, adamw, SineWave(), {.global_batch_size = 64});
  auto checkpoints = runtime.checkpoints(folder, model, optimizer, loader);
  checkpoints.resume();
  runtime.open_log(folder);

  while (loader.epoch() < 25) {
    for (const auto& batch : loader) {
      const auto loss = torch::mse_loss(model(batch.data), batch.target);
      runtime.backward(loss);
      optimizer.step();
      optimizer.zero_grad();
      runtime.log({{"loss", loss}});
      checkpoints.save_if_due();
    }
  }
  checkpoints.save();
  runtime.print("Trained on ", runtime.world_size(), " rank(s) with libtorch ", TORCH_VERSION);
}

}  // namespace

int main(int argc, char** argv) {
  const std::filesystem::path folder = argc > 1 ? argv[1] : "out";
  return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, folder); });
}
