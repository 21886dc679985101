// Trains a torch.export archive whose first output is a loss, on any number of processes:
//
//     xlaunch run -n 2 train_exported --model model.pt2 --data train.safetensors --out out
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <xlaunch/exported.h>
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>

#include "apps/train_exported/sample_file.h"

namespace xlaunch {
namespace {

struct Options {
  std::filesystem::path model;
  std::filesystem::path data;
  std::filesystem::path eval_data;
  std::filesystem::path out = "out";
  std::filesystem::path checkpoints;
  std::int64_t steps = 100;
  std::int64_t batch_size = 8;
  std::int64_t save_every = 100;
  double learning_rate = 5e-5;
  std::string optimizer = "adamw";
  std::vector<std::string> recompute;
  bool shuffle = false;
  bool saves_adapter = false;
};

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const Exported& net,
                                                        const Options& options) {
  std::vector<at::Tensor> trained = net.parameters();
  std::erase_if(trained, [](const at::Tensor& parameter) { return !parameter.requires_grad(); });
  if (trained.empty()) {
    throw UsageError(
        options.model.string() +
        " has nothing to train; set requires_grad on its parameters before the export");
  }
  if (options.optimizer == "sgd")
    return std::make_unique<torch::optim::SGD>(trained, options.learning_rate);
  return std::make_unique<torch::optim::AdamW>(trained, options.learning_rate);
}

const at::Tensor& loss_in(const Exported::Outputs& outputs) {
  const at::Tensor& first = outputs[0];
  if (first.defined() && first.numel() == 1 && first.is_floating_point()) return first;
  throw UsageError(concat("the model's first output must be its loss, one number, but it is ",
                          first.defined() ? concat(first.scalar_type(), first.sizes()) : "None",
                          "; export it with its labels, or inside a module that returns the loss"));
}

double evaluate(Runtime& runtime, const Model<Exported>& model,
                const Loader<SampleFile::BatchType>& loader) {
  const at::NoGradGuard no_grad;
  const bool was_training = model->is_training();
  model->eval();
  double sum = 0;
  double count = 0;
  for (const auto& batch : loader) {
    const auto outputs = model(batch);
    const double items = outputs.loss_count().value_or(static_cast<double>(batch.front().size(0)));
    sum += runtime.sum_for_metrics(items == 0 ? 0 : loss_in(outputs).item<double>() * items);
    count += runtime.sum_for_metrics(items);
  }
  model->train(was_training);
  return sum / count;
}

/// PEFT's file leaves out the adapter's name, and the wrapper of a module that is trained whole.
std::string name_in_adapter(std::string name) {
  name += '.';
  for (const std::string_view part : {".modules_to_save.default.", ".default."}) {
    const std::size_t start = name.find(part);
    if (start != std::string::npos) name.replace(start, part.size(), ".");
  }
  name.pop_back();
  return name;
}

void train(Runtime& runtime, const Options& options) {
  Exported net(options.model, {.recompute = options.recompute});
  if (options.saves_adapter && net.named_children().contains("prompt_encoder")) {
    throw UsageError(
        "--save-adapter does not write prompt tuning's adapters; leave it out, and load "
        "model.safetensors into the PEFT model with safetensors' load_model");
  }
  const auto stock = make_optimizer(net, options);
  auto [model, optimizer, loader] =
      runtime.prepare(net, *stock, SampleFile(options.data, net.input_names()),
                      {.global_batch_size = options.batch_size, .shuffle = options.shuffle});
  std::optional<Loader<SampleFile::BatchType>> eval_loader;
  if (!options.eval_data.empty()) {
    eval_loader = runtime.prepare(SampleFile(options.eval_data, net.input_names()),
                                  {.global_batch_size = options.batch_size, .shuffle = false});
  }
  runtime.print("Training ", options.model.string(), " on ", runtime.world_size(), " x ",
                runtime.device().type(), " with ", runtime.setting("training.sharding"), ", ",
                runtime.setting("training.precision"), " and ", options.optimizer);
  if (!net.is_training()) {
    runtime.print(
        "It was exported in eval mode, so it trains without dropout, and batch norm keeps "
        "its statistics. For those, call model.train() before torch.export.export.");
  }
  runtime.open_log(options.out, {.total_updates = options.steps});
  auto checkpoints = runtime.checkpoints(
      options.checkpoints, {.every_updates = options.save_every, .take_new_rates = true}, model,
      optimizer, loader);
  checkpoints.resume();
  if (optimizer.updates() > options.steps)
    throw std::runtime_error("this run is already past --steps; raise that, or use another --out");
  // This also shows at once if the model cannot be evaluated.
  if (eval_loader && optimizer.updates() == 0)
    runtime.print("Evaluation loss before training: ", evaluate(runtime, model, *eval_loader));

  while (optimizer.updates() < options.steps) {
    auto outputs = model(loader.next());
    const at::Tensor loss = loss_in(outputs);
    const std::optional<double> count = outputs.loss_count();
    outputs = {};  // the logits are large, and the backward pass does not need them
    runtime.backward(loss, {.count = count});
    optimizer.step();
    optimizer.zero_grad();
    runtime.log({{"loss", loss}}, count);
    checkpoints.save_if_due();
  }
  loader.end_batch();

  checkpoints.save();
  runtime.flush_log();
  const char* file = options.saves_adapter ? "adapter_model.safetensors" : "model.safetensors";
  model.save(options.out / file, options.saves_adapter
                                     ? SaveOptions{.only_trained = true, .rename = name_in_adapter}
                                     : SaveOptions{});
  runtime.print("Wrote metrics.jsonl and ", file, " in ", options.out.string());
  if (eval_loader) runtime.print("Evaluation loss: ", evaluate(runtime, model, *eval_loader));
}

}  // namespace
}  // namespace xlaunch

int main(int argc, char** argv) {
  xlaunch::Options options;
  CLI::App app("Trains a torch.export archive whose first output is a loss");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", options.model, "What torch.export.save wrote")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--data", options.data, "A safetensors file with a tensor for each input")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--eval-data", options.eval_data,
                 "Another, whose loss is printed before and after")
      ->check(CLI::ExistingFile);
  app.add_option("--out", options.out, "The folder for the results; a run resumes from it");
  app.add_option("--checkpoints", options.checkpoints,
                 "Another folder for the checkpoints, or a URL such as s3://bucket/run");
  app.add_option("--steps", options.steps, "Updates in all")->check(CLI::Range(0, INT_MAX));
  app.add_option("--batch-size", options.batch_size, "Samples in an update, over all ranks")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--lr", options.learning_rate)->check(CLI::PositiveNumber);
  app.add_option("--optimizer", options.optimizer, "With PyTorch's defaults")
      ->check(CLI::IsMember({"sgd", "adamw"}));
  app.add_flag("--shuffle", options.shuffle, "Take the samples in a new order in each epoch");
  app.add_option("--save-every", options.save_every,
                 "Updates between checkpoints; 0 saves by the clock only")
      ->check(CLI::Range(0, INT_MAX));
  app.add_option("--recompute", options.recompute,
                 "Classes or names of modules to run again in the backward pass");
  app.add_flag("--save-adapter", options.saves_adapter,
               "Write only what is trained, as PEFT's adapter_model.safetensors");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.checkpoints.empty()) options.checkpoints = options.out / "checkpoints";
  return xlaunch::run([&](xlaunch::Runtime& runtime) { xlaunch::train(runtime, options); });
}
