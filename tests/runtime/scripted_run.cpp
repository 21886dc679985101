// Does what its arguments say, in their order, so that a test can put the calls in any.
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <xlaunch/runtime.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "lib/base/environment.h"

namespace {

using Text = const std::string&;

/// An action is NAME or NAME:VALUE. With N@ before it, it is only for restart number N.
void follow(xlaunch::Runtime& runtime, const std::vector<std::string>& script) {
  const auto model = runtime.prepare(torch::nn::Linear(2, 1));
  torch::optim::SGD sgd(model->parameters(), 0.1);
  auto optimizer = runtime.prepare(sgd);
  std::optional<xlaunch::Checkpoints> checkpoints;
  const auto signal_rank = [&](Text rank, int signal) {
    if (runtime.rank() == std::stoi(rank)) (void)std::raise(signal);
  };
  const auto train = [&](Text steps) {
    while (optimizer.updates() < std::stoi(steps)) {
      const auto loss = model(torch::ones({2}, runtime.device()));
      runtime.backward(loss);
      optimizer.step();
      runtime.log({{"loss", loss}});
    }
    runtime.flush_log();
  };
  const auto wait = [&](Text name) {
    if (runtime.is_main()) std::ofstream("at_" + name) << getpid();
    while (!std::filesystem::exists(name))
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  };
  const std::map<std::string, std::function<void(Text)>> actions = {
      {"open",
       [&](Text folder) { runtime.open_log(folder, {.total_updates = 9, .progress = false}); }},
      {"checkpoints",
       [&](Text folder) {
         checkpoints.emplace(runtime.checkpoints(folder, {}, model, optimizer));
       }},
      {"resume", [&](Text) { checkpoints.value().resume(); }},
      {"save", [&](Text) { checkpoints.value().save(); }},
      {"train", train},
      {"wait", wait},
      {"barrier", [&](Text) { runtime.barrier(); }},
      {"throw", [](Text message) { throw std::runtime_error(message); }},
      {"kill", [&](Text rank) { signal_rank(rank, SIGKILL); }},
      {"freeze", [&](Text rank) { signal_rank(rank, SIGSTOP); }},
  };
  const std::string restart =
      xlaunch::lookup(xlaunch::current_environment(), "TORCHELASTIC_RESTART_COUNT").value_or("0");
  for (std::string action : script) {
    if (action.starts_with(restart + '@')) action.erase(0, 2);
    const std::size_t colon = action.find(':');
    if (const auto found = actions.find(action.substr(0, colon)); found != actions.end())
      found->second(action.substr(colon + 1));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> script(argv + 1, argv + argc);
  return xlaunch::run([&](xlaunch::Runtime& runtime) { follow(runtime, script); });
}
