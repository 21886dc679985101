// Trains a classifier of long sequences on a Long Range Arena task, and tests the checkpoint that
// did best on the validation set:
//
//     xlaunch run -n 2 train_lra --task listops --attention nystrom --out out
#include <torch/optim/adamw.h>
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>
#include <chrono>

#include "examples/lra/encoder.h"
#include "examples/lra/listops.h"
#include "examples/lra/pixels.h"

namespace {

struct Options {
  std::string task = "listops";
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  std::filesystem::path out = "out";
  std::filesystem::path checkpoints;
  listops::Options listops;
  std::int64_t pool = 2;
  EncoderOptions encoder;
  std::int64_t steps = 5000;
  std::int64_t warmup = 500;
  std::int64_t validate_every = 500;
  std::int64_t batch_size = 32;
  double learning_rate = 1e-3;
  bool batches_by_length = false;
  bool prints_test_set = false;
};

Task make_task(const Options& options) {
  return options.task == "listops" ? listops::make_task(options.listops)
                                   : pixels::make_task(options.data, options.pool);
}

xlaunch::LoaderOptions training_batches(const Task& task, const Options& options) {
  xlaunch::LoaderOptions batches{.global_batch_size = options.batch_size};
  if (options.batches_by_length) {
    for (const Sequence& sequence : task.train)
      batches.lengths.push_back(std::ssize(sequence.tokens));
  }
  return batches;
}

/// What this rank has trained on since the program started.
struct Throughput {
  void add(const SequenceBatch& batch) {
    samples += batch.tokens.size(0);
    padded_tokens += batch.tokens.numel();
    tokens += batch.token_count;
  }
  void print(const xlaunch::Runtime& runtime) const {
    const auto padded = static_cast<double>(runtime.all_reduce(padded_tokens));
    if (padded == 0) return;
    const auto real = static_cast<double>(runtime.all_reduce(tokens));
    runtime.print(
        "Samples a second: ", static_cast<double>(runtime.all_reduce(samples)) / time.count(),
        "; share of the tokens that were padding: ", 1 - real / padded);
  }

  std::int64_t samples = 0, tokens = 0, padded_tokens = 0;
  std::chrono::duration<double> time{0};
};

/// Logs `part`_loss, `part`_accuracy and `part`_samples, and returns the accuracy.
double evaluate(xlaunch::Runtime& runtime, const xlaunch::Model<Encoder>& model,
                const xlaunch::Loader<SequenceBatch>& loader, const std::string& part) {
  const torch::NoGradGuard no_grad;
  model->eval();
  std::vector<torch::Tensor> all_scores;
  std::vector<torch::Tensor> all_labels;
  for (const auto& batch : loader) {
    all_scores.push_back(runtime.gather_for_metrics(model(batch.tokens, batch.lengths)));
    all_labels.push_back(runtime.gather_for_metrics(batch.labels));
  }
  model->train();
  const auto scores = torch::cat(all_scores);
  const auto labels = torch::cat(all_labels);
  const auto accuracy = (scores.argmax(1) == labels).to(torch::kDouble).mean().item<double>();
  runtime.log({{part + "_loss", torch::cross_entropy_loss(scores, labels)},
               {part + "_accuracy", accuracy},
               {part + "_samples", labels.numel()}});
  return accuracy;
}

void train(xlaunch::Runtime& runtime, const Options& options) {
  Task task = make_task(options);
  const double majority = majority_accuracy(task);
  Encoder net(task, options.encoder);
  torch::optim::AdamW adamw(net.parameters(), options.learning_rate);
  const xlaunch::LoaderOptions batches = training_batches(task, options);
  auto [model, optimizer, loader] =
      runtime.prepare(net, adamw, SequenceDataset(std::move(task.train)), batches, pad);
  const xlaunch::LoaderOptions in_order{.global_batch_size = options.batch_size, .shuffle = false};
  const auto validation =
      runtime.prepare(SequenceDataset(std::move(task.validation)), in_order, pad);
  const auto test = runtime.prepare(SequenceDataset(std::move(task.test)), in_order, pad);
  optimizer.set_schedule(xlaunch::linear_schedule(options.warmup, options.steps));
  runtime.open_log(options.out, {.total_updates = options.steps});

  // Both attentions have the same parameters, so a checkpoint would fit the wrong one.
  std::string attention = options.encoder.attention;
  auto checkpoints =
      runtime.checkpoints(options.checkpoints, {.higher_is_better = true, .take_new_rates = true},
                          model, optimizer, loader);
  checkpoints.keep("attention", attention);
  checkpoints.resume();
  if (attention != options.encoder.attention)
    throw std::runtime_error("this run has " + attention + " attention; use another --out");
  if (optimizer.updates() > options.steps)
    throw std::runtime_error("this run is already past --steps; raise that, or use another --out");

  Throughput throughput;
  while (optimizer.updates() < options.steps) {
    const auto start = std::chrono::steady_clock::now();
    const auto& batch = loader.next();
    const auto loss = torch::cross_entropy_loss(model(batch.tokens, batch.lengths), batch.labels);
    runtime.backward(loss);
    const bool ends_update = optimizer.update_is_due();
    optimizer.step();
    optimizer.zero_grad();
    runtime.log({{"loss", loss}});
    if (!loader.is_filler()) throughput.add(batch);
    throughput.time += std::chrono::steady_clock::now() - start;
    const std::int64_t done = optimizer.updates();
    if (ends_update && (done % options.validate_every == 0 || done == options.steps)) {
      checkpoints.save(evaluate(runtime, model, validation, "validation"));
    } else {
      checkpoints.save_if_due();
    }
  }

  throughput.print(runtime);
  if (!checkpoints.load_best_weights())
    throw std::runtime_error("no checkpoint has been validated; raise --steps");
  const double accuracy = evaluate(runtime, model, test, "test");
  runtime.log({{"majority_accuracy", majority}});
  runtime.flush_log();
  model.save(options.out / "model.safetensors");
  runtime.print("Test accuracy of the best checkpoint: ", accuracy,
                "; of the commonest label: ", majority);
}

void print_test_set(const xlaunch::Runtime& runtime, const Options& options) {
  for (const Sequence& tree : listops::Generator(options.listops).take(options.listops.test_size))
    runtime.print(tree.label, '\t', listops::spell(tree.tokens));
}

void add_options(CLI::App& app, Options& options) {
  app.option_defaults()->always_capture_default();
  const CLI::Range from_one(1, 1 << 20);
  app.add_option("--task", options.task)->check(CLI::IsMember({"listops", "pixel"}));
  app.add_option("--out", options.out, "The folder for the results; a run resumes from it");
  app.add_option("--checkpoints", options.checkpoints,
                 "Another folder for the checkpoints, or a URL such as s3://bucket/run");
  app.add_option("--steps", options.steps, "Updates in all")->check(from_one);
  app.add_option("--warmup", options.warmup,
                 "Updates in which the rate rises, before it falls to 0")
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("--validate-every", options.validate_every)->check(from_one);
  app.add_option("--batch-size", options.batch_size, "Samples in an update, over all ranks")
      ->check(from_one);
  app.add_flag("--batch-by-length", options.batches_by_length,
               "Train on batches of similar length, which need less padding");
  app.add_option("--lr", options.learning_rate)->check(CLI::PositiveNumber);

  app.option_defaults()->group("The model");
  EncoderOptions& encoder = options.encoder;
  app.add_option("--attention", encoder.attention)->check(CLI::IsMember({"softmax", "nystrom"}));
  app.add_option("--landmarks", encoder.landmarks, "For nystrom")->check(CLI::Range(1, 4096));
  app.add_option("--layers", encoder.layers)->check(from_one);
  app.add_option("--width", encoder.width, "An even number")->check(from_one);
  app.add_option("--dropout", encoder.dropout)->check(CLI::Range(0.0, 1.0));

  app.option_defaults()->group("For listops");
  listops::Options& trees = options.listops;
  app.add_option("--min-length", trees.min_length, "Trees have more tokens than this")
      ->check(CLI::Range(0, 10000));
  app.add_option("--max-length", trees.max_length, "And fewer than this")
      ->check(CLI::Range(2, 10000));
  app.add_option("--train-size", trees.train_size)->check(from_one);
  app.add_option("--test-size", trees.test_size, "Also the validation set's size")->check(from_one);
  app.add_flag("--print-test-set", options.prints_test_set, "Print its labels and trees, and stop");

  app.option_defaults()->group("For pixel");
  app.add_option("--data", options.data, "The folder with the four MNIST-format files");
  app.add_option("--pool", options.pool, "The side of the square of pixels that makes a token")
      ->check(CLI::IsMember({1, 2, 4, 7}));
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a classifier on a Long Range Arena task");
  add_options(app, options);
  try {
    app.parse(argc, argv);
    if (options.encoder.width % kHeads != 0) throw CLI::ValidationError("--width", "must be even");
    if (options.warmup > options.steps)
      throw CLI::ValidationError("--warmup", "must not be more than --steps");
    if (options.prints_test_set && options.task != "listops")
      throw CLI::ValidationError("--print-test-set", "is for --task listops");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (options.checkpoints.empty()) options.checkpoints = options.out / "checkpoints";
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    if (options.prints_test_set) {
      print_test_set(runtime, options);
    } else {
      train(runtime, options);
    }
  });
}
