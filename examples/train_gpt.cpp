// Trains a byte-level transformer on any text, on any number of processes:
//
//     xlaunch run -n 2 train_gpt --data docs --out out --steps 300
#include <torch/optim/adamw.h>
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>

#include "examples/gpt.h"
#include "examples/text_dataset.h"

namespace {

struct Options {
  std::filesystem::path data;
  std::filesystem::path out = "out";
  std::filesystem::path checkpoints;
  std::int64_t steps = 300;
  std::int64_t batch_size = 16;
  std::int64_t context = 64;
  std::int64_t layers = 2;
  std::int64_t width = 128;
  std::int64_t save_every = 100;
  double dropout = 0;
  double learning_rate = 3e-3;
};

/// Every rank runs this, as the model may be sharded over them.
std::string sample(const xlaunch::Model<Gpt>& model, torch::Device device, std::int64_t context) {
  const torch::NoGradGuard no_grad;
  model->eval();
  // Padded on the right, which causal attention ignores: on XLA each new shape is compiled.
  std::vector<std::int64_t> bytes{'\n'};
  std::string text;
  while (text.size() < 200) {
    const std::int64_t length = std::min(std::ssize(bytes), context);
    std::vector<std::int64_t> window(bytes.end() - length, bytes.end());
    window.resize(context);
    const auto scores = model(torch::tensor(window).unsqueeze(0).to(device)).cpu()[0][length - 1];
    const auto byte = (scores / 0.7).softmax(0).multinomial(1).item<int>();
    bytes.push_back(byte);
    text += byte == '\n' || (byte >= ' ' && byte <= '~') ? static_cast<char>(byte) : '?';
  }
  return text;
}

void train(xlaunch::Runtime& runtime, const Options& options) {
  Gpt net(options.context, options.layers, options.width, options.dropout);
  torch::optim::AdamW adamw(net.parameters(), options.learning_rate);
  auto [model, optimizer, loader] =
      runtime.prepare(net, adamw, TextDataset(read_text(options.data), options.context),
                      {.global_batch_size = options.batch_size});
  optimizer.set_schedule(xlaunch::warmup_schedule(20));
  runtime.print("Training on ", runtime.world_size(), " x ", runtime.device().type(), " with the ",
                runtime.backend_name(), " backend, ", runtime.setting("training.sharding"), ", ",
                runtime.setting("training.precision"), " and ",
                optimizer.is_fused() ? "fused " : "", "AdamW");
  runtime.open_log(options.out, {.total_updates = options.steps});
  auto checkpoints = runtime.checkpoints(
      options.checkpoints, {.every_updates = options.save_every, .take_new_rates = true}, model,
      optimizer, loader);
  checkpoints.resume();
  if (optimizer.updates() > options.steps)
    throw std::runtime_error("this run is already past --steps; raise that, or use another --out");

  while (optimizer.updates() < options.steps) {
    const auto& batch = loader.next();
    const auto loss =
        torch::cross_entropy_loss(model(batch.data).flatten(0, 1), batch.target.flatten());
    runtime.backward(loss);
    optimizer.step();
    optimizer.zero_grad();
    runtime.log({{"loss", loss}});
    checkpoints.save_if_due();
  }

  checkpoints.save();
  runtime.flush_log();
  model.save(options.out / "model.safetensors");
  runtime.print("Wrote metrics.jsonl and model.safetensors in ", options.out.string(),
                ". A sample:\n\n", sample(model, runtime.device(), options.context));
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a byte-level transformer");
  app.option_defaults()->always_capture_default();
  const CLI::Range from_one(1, 1 << 20);
  app.add_option("--data", options.data, "A text file, or a folder of them")
      ->required()
      ->check(CLI::ExistingPath);
  app.add_option("--out", options.out, "The folder for the results; a run resumes from it");
  app.add_option("--checkpoints", options.checkpoints,
                 "Another folder for the checkpoints, or a URL such as s3://bucket/run");
  app.add_option("--steps", options.steps, "Updates in all")->check(CLI::Range(0, INT_MAX));
  app.add_option("--batch-size", options.batch_size, "Samples in an update, over all ranks")
      ->check(from_one);
  app.add_option("--context", options.context, "Bytes in a sample")->check(from_one);
  app.add_option("--layers", options.layers)->check(from_one);
  app.add_option("--width", options.width, "A multiple of 4")->check(from_one);
  app.add_option("--save-every", options.save_every,
                 "Updates between checkpoints; 0 saves by the clock only")
      ->check(CLI::Range(0, INT_MAX));
  app.add_option("--dropout", options.dropout)->check(CLI::Range(0.0, 1.0));
  app.add_option("--lr", options.learning_rate)->check(CLI::PositiveNumber);
  try {
    app.parse(argc, argv);
    if (options.width % kHeads != 0)
      throw CLI::ValidationError("--width", "must be a multiple of 4");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.checkpoints.empty()) options.checkpoints = options.out / "checkpoints";
  return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, options); });
}
