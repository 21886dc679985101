// Logs a short training, and does what its arguments say after the updates that they name:
//   logger FOLDER CHECKPOINTS STEPS TOTAL [plain] [STEP=ACTION...]
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <xlaunch/runtime.h>

#include <csignal>
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>

namespace {

void train(xlaunch::Runtime& runtime, const std::vector<std::string>& words) {
  const auto model = runtime.prepare(torch::nn::Linear(2, 1));
  torch::optim::AdamW adamw(model->parameters());
  const auto optimizer = runtime.prepare(adamw);
  runtime.open_log(words.at(0), {.total_updates = std::stoi(words.at(3)), .tensorboard = true});
  auto checkpoints = runtime.checkpoints(words.at(1), model, optimizer);
  checkpoints.resume();
  const std::map<std::string, std::function<void()>> actions = {
      {"save", [&] { checkpoints.save(); }},
      {"flush", [&] { runtime.flush_log(); }},
      {"rare", [&] { runtime.log({{"rare", optimizer.updates()}}); }},
      {"time", [&] { runtime.log({{"_timestamp", 1234.5}}); }},
      {"odd", [&] { runtime.log({{"\033]0;a\a\n\xc2\x9b\xff é", 7}, {"nan", NAN}}); }},
      {"print", [&] { runtime.print("printed"); }},
      {"cout", [] { std::cout << "to cout\n"; }},
      {"cerr", [] { std::cerr << "to " << "cerr\n"; }},
      {"wait", [] { (void)std::getchar(); }},
      {"throw", [] { throw std::runtime_error("as planned"); }},
      {"term", [] { (void)std::raise(SIGTERM); }},
      {"kill", [] { (void)std::raise(SIGKILL); }},
  };
  while (optimizer.updates() < std::stoi(words.at(2))) {
    const auto loss = model(torch::ones({2}));
    runtime.backward(loss);
    optimizer.step();
    runtime.log({{"loss", loss}});
    const std::string now = std::to_string(optimizer.updates()) + '=';
    for (const std::string& word : words) {
      if (word.starts_with(now)) actions.at(word.substr(now.size()))();
    }
    checkpoints.save_if_due();
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::ranges::count(words, "plain") == 0)
    return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, words); });
  xlaunch::Runtime runtime;
  train(runtime, words);
}
