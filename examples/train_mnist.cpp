// Trains a small convolutional network on MNIST-format files, and tests it after each epoch:
//
//     xlaunch run -n 2 train_mnist --data /usr/share/datasets/fashion-mnist --out out --epochs 3
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>

#include "examples/mnist_dataset.h"

namespace {

namespace nn = torch::nn;

struct Options {
  std::filesystem::path data;
  std::filesystem::path out = "out";
  std::int64_t epochs = 3;
  std::int64_t batch_size = 64;
};

struct Cnn : nn::Module {
  torch::Tensor forward(const torch::Tensor& images) {
    auto x =
        torch::max_pool2d(first(images).contiguous(torch::MemoryFormat::ChannelsLast), 2).relu();
    x = torch::max_pool2d(second(x), 2).relu();
    return classes(hidden(x.flatten(1)).relu());
  }

  nn::Conv2d first = register_module("first", nn::Conv2d(nn::Conv2dOptions(1, 32, 3).padding(1)));
  nn::Conv2d second =
      register_module("second", nn::Conv2d(nn::Conv2dOptions(32, 64, 3).padding(1)));
  nn::Linear hidden = register_module("hidden", nn::Linear(64 * 7 * 7, 128));
  nn::Linear classes = register_module("classes", nn::Linear(128, 10));
};

void test(xlaunch::Runtime& runtime, const xlaunch::Model<Cnn>& model,
          const xlaunch::Loader<torch::data::Example<>>& loader) {
  const torch::NoGradGuard no_grad;
  std::vector<torch::Tensor> batches;
  for (const auto& batch : loader) {
    batches.push_back(runtime.gather_for_metrics(model(batch.data).argmax(1) == batch.target));
  }
  const auto correct = torch::cat(batches).to(torch::kDouble);
  runtime.log({{"test_accuracy", correct.mean()}, {"test_samples", correct.numel()}});
  runtime.print("Epoch ", loader.epoch(), ": accuracy ", correct.mean().item<double>(), " on ",
                correct.numel(), " test images");
}

void train(xlaunch::Runtime& runtime, const Options& options) {
  Cnn net;
  torch::optim::AdamW adamw(net.parameters(), 3e-3);
  auto [model, optimizer, loader] = runtime.prepare(net, adamw, MnistDataset(options.data, "train"),
                                                    {.global_batch_size = options.batch_size});
  const auto test_loader = runtime.prepare(MnistDataset(options.data, "t10k"),
                                           {.batch_size_per_rank = 128, .shuffle = false});
  const std::int64_t updates = options.epochs * loader.updates_per_epoch();
  optimizer.set_schedule(xlaunch::linear_schedule(updates / 20, updates));
  runtime.open_log(options.out, {.total_updates = updates});

  const auto start = std::chrono::steady_clock::now();
  while (loader.epoch() < options.epochs) {
    for (const auto& batch : loader) {
      const auto loss = torch::cross_entropy_loss(model(batch.data), batch.target);
      runtime.backward(loss);
      optimizer.step();
      optimizer.zero_grad();
      runtime.log({{"loss", loss}});
    }
    test(runtime, model, test_loader);
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  runtime.print("Took ", time.count(), " s, and waited ",
                loader.seconds_waited() + test_loader.seconds_waited(), " s of them for data");
  model.save(options.out / "model.safetensors");
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a small convolutional network on MNIST-format files");
  app.option_defaults()->always_capture_default();
  const CLI::Range from_one(1, 1 << 20);
  app.add_option("--data", options.data, "The folder with the four files")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--out", options.out, "The folder for the results");
  app.add_option("--epochs", options.epochs)->check(from_one);
  app.add_option("--batch-size", options.batch_size, "Samples in an update, over all ranks")
      ->check(from_one);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, options); });
}
