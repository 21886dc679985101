// The loop of prepared.cpp with a log, checkpoints, and a test that the ranks share.
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>

#include "examples/tutorial/spirals.h"

namespace {

void test(xlaunch::Runtime& runtime, const xlaunch::Model<NetImpl>& model) {
  const torch::NoGradGuard no_grad;
  auto loader = runtime.prepare(Spirals(1000), {.batch_size_per_rank = 128, .shuffle = false});
  std::vector<torch::Tensor> hits;
  for (auto& batch : loader) {
    hits.push_back(runtime.gather_for_metrics(model(batch.data).argmax(1) == batch.target));
  }
  const auto accuracy = torch::cat(hits).to(torch::kDouble).mean().item<double>();
  runtime.log({{"accuracy", accuracy}});
  runtime.print("Accuracy: ", accuracy);
}

void train(xlaunch::Runtime& runtime, const std::filesystem::path& out, double rate, int epochs) {
  Net net;
  torch::optim::AdamW adamw(net->parameters(), rate);
  auto [model, optimizer, loader] =
      runtime.prepare(net, adamw, Spirals(4096), {.global_batch_size = 64});
  const std::int64_t updates = epochs * loader.updates_per_epoch();
  optimizer.set_schedule(xlaunch::cosine_schedule(updates / 20, updates));
  runtime.open_log(out, {.total_updates = updates});

  auto checkpoints =
      runtime.checkpoints(out / "checkpoints", {.every_updates = 1000}, model, optimizer, loader);
  checkpoints.resume();
  while (loader.epoch() < epochs) {
    for (auto& batch : loader) {
      auto loss = torch::cross_entropy_loss(model(batch.data), batch.target);
      runtime.backward(loss);
      optimizer.step();
      optimizer.zero_grad();
      runtime.log({{"loss", loss}});
      checkpoints.save_if_due();
    }
  }
  test(runtime, model);
  model.save(out / "model.safetensors");
}

}  // namespace

int main(int argc, char** argv) {
  std::filesystem::path out = "out";
  double rate = 1e-2;
  int epochs = 100;
  CLI::App app("Learns to tell three spirals apart");
  app.option_defaults()->always_capture_default();
  app.add_option("--out", out, "The folder for the results; a run resumes from it");
  app.add_option("--lr", rate)->check(CLI::PositiveNumber);
  app.add_option("--epochs", epochs)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, out, rate, epochs); });
}
