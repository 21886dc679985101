// Trains a line on sequences, for test_samplers.py. Each argument is a case: "FOLDER key=value...".
// FOLDER gets metrics.jsonl, each rank's batches or its error, and the checkpoints. If it holds
// `weights` or `lengths`, as raw numbers, the loader gets those; `weights-1` is for rank 1 alone.
#include <torch/data/datasets/base.h>
#include <torch/nn/module.h>
#include <torch/optim/sgd.h>
#include <xlaunch/runtime.h>

#include <fstream>

#include "lib/base/text.h"

namespace {

namespace fs = std::filesystem;
using xlaunch::concat;

struct Case {
  explicit Case(const std::string& text) {
    const auto words = xlaunch::split(text, ' ');
    folder = words.at(0);
    for (const std::string& word : words | std::views::drop(1)) {
      const auto parts = xlaunch::split(word, '=');
      values[parts.at(0)] = std::stoll(parts.at(1));
    }
  }
  [[nodiscard]] std::int64_t get(const std::string& key, std::int64_t otherwise = 0) const {
    return values.contains(key) ? values.at(key) : otherwise;
  }
  template <typename Number>
  [[nodiscard]] std::vector<Number> list(const std::string& name, int rank) const {
    fs::path file = folder / concat(name, '-', rank);
    if (!fs::exists(file)) file = folder / name;
    if (!fs::exists(file)) return {};
    std::vector<Number> numbers(fs::file_size(file) / sizeof(Number));
    std::ifstream(file, std::ios::binary)
        .read(reinterpret_cast<char*>(numbers.data()),
              static_cast<std::streamsize>(numbers.size() * sizeof(Number)));
    return numbers;
  }

  fs::path folder;
  std::map<std::string, std::int64_t> values;
};

struct Item {
  std::int64_t index, length, noise;
};

struct Items : torch::data::datasets::Dataset<Items, Item> {
  Item get(std::size_t index) override {
    Item item{static_cast<std::int64_t>(index), index < lengths.size() ? lengths[index] : 1, 0};
    for (std::int64_t call = 0; call < generators; ++call)
      item.noise = torch::randint(1LL << 50, {}, xlaunch::sample_generator(index), torch::kLong)
                       .item<std::int64_t>();
    return item;
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return samples; }

  std::size_t samples = 0;
  std::int64_t generators = 1;
  std::vector<std::int64_t> lengths;
};

struct Padded {
  torch::Tensor indices, is_token;
  std::vector<std::int64_t> noises;
  auto tensors() { return std::tie(indices, is_token); }
};

Padded pad(const std::vector<Item>& items) {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> lengths;
  std::vector<std::int64_t> noises;
  for (const Item& item : items) {
    indices.push_back(item.index);
    lengths.push_back(item.length);
    noises.push_back(item.noise);
  }
  return {torch::tensor(indices),
          torch::arange(std::ranges::max(lengths)) < torch::tensor(lengths).unsqueeze(1), noises};
}

struct Line : torch::nn::Module {
  /// The mean squared error over the tokens.
  [[nodiscard]] torch::Tensor forward(const Padded& batch) const {
    const auto index = batch.indices.to(torch::kDouble).unsqueeze(1);
    const auto x = (index + torch::arange(batch.is_token.size(1), index.device())).sin();
    return (line[0] * x + line[1] - (2 * x + index.cos()))
        .square()
        .masked_select(batch.is_token)
        .mean();
  }
  torch::Tensor line = register_parameter("line", torch::zeros({2}, torch::kDouble));
};

std::string as_list(const torch::Tensor& on_device) {
  const torch::Tensor numbers = on_device.cpu();
  return concat(
      '[', xlaunch::join(std::span(numbers.const_data_ptr<std::int64_t>(), numbers.numel()), ","),
      ']');
}

void train(xlaunch::Runtime& runtime, const Case& given) {
  const xlaunch::LoaderOptions options{
      .global_batch_size = given.get("global_batch_size"),
      .batch_size_per_rank = given.get("batch_size_per_rank"),
      .shuffle = given.get("shuffle", 1) != 0,
      .drop_last = given.get("drop_last") != 0,
      .workers = static_cast<int>(given.get("workers")),
      .weights = given.list<double>("weights", runtime.rank()),
      .samples_per_epoch = given.get("samples_per_epoch"),
      .lengths = given.list<std::int64_t>("lengths", runtime.rank()),
      .global_batch_tokens = given.get("global_batch_tokens")};
  Items items;
  items.samples = given.get("samples");
  items.generators = given.get("generators", 1);
  items.lengths = options.lengths;
  Line net;
  torch::optim::SGD sgd(net.parameters(), 0.1);
  auto [model, optimizer, loader] = runtime.prepare(net, sgd, items, options, pad);
  if (given.values.contains("seed_later")) torch::manual_seed(given.get("seed_later"));
  runtime.open_log(given.folder);
  auto checkpoints = runtime.checkpoints(given.folder / "checkpoints", model, optimizer, loader);
  checkpoints.resume();

  std::ofstream file(given.folder / concat("batches-", runtime.rank()), std::ios::app);
  const std::int64_t stop = given.get("stop", INT64_MAX);
  while (loader.epoch() < given.get("epochs", 2) && optimizer.updates() < stop) {
    const std::int64_t epoch = loader.epoch();
    const Padded& batch = loader.next();
    file << R"({"update": )" << optimizer.updates() << R"(, "epoch": )" << epoch
         << R"(, "updates_per_epoch": )" << loader.updates_per_epoch() << R"(, "is_filler": )"
         << loader.is_filler() << R"(, "padded": )" << batch.is_token.numel() << R"(, "own": )"
         << as_list(batch.indices) << R"(, "indices": )"
         << as_list(runtime.gather_for_metrics(batch.indices)) << R"(, "noises": )"
         << as_list(runtime.gather_for_metrics(torch::tensor(batch.noises))) << "}\n";
    const auto loss = model(batch);
    const auto tokens = batch.is_token.sum().item<std::int64_t>();
    runtime.backward(loss, tokens);
    optimizer.step();
    optimizer.zero_grad();
    runtime.log({{"loss", loss}}, tokens);
  }
  if (stop != INT64_MAX) checkpoints.save();
}

}  // namespace

int main(int argc, char** argv) {
  for (const std::string& text : std::vector<std::string>(argv + 1, argv + argc)) {
    const Case given(text);
    if (given.values.contains("seed_first")) torch::manual_seed(given.get("seed_first"));
    xlaunch::Runtime runtime;
    try {
      train(runtime, given);
    } catch (const std::exception& error) {
      std::ofstream(given.folder / concat("error-", runtime.rank())) << error.what();
    }
  }
}
