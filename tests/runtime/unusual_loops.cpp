// Loops that checkpoints find hard. Takes a loop's name, a folder, and the step at which rank 0
// asks itself to stop. Prints the weights at the end.
#include <torch/nn/modules/linear.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>
#include <unistd.h>
#include <xlaunch/xlaunch.h>

#include <csignal>

namespace {

using torch::Tensor;

struct Player {
  explicit Player(xlaunch::Runtime& runtime)
      : model(runtime.prepare(net)), optimizer(runtime.prepare(sgd)) {}

  torch::nn::Linear net{4, 4};
  torch::optim::SGD sgd{net->parameters(), 0.1};
  xlaunch::Model<torch::nn::LinearImpl> model;
  xlaunch::Optimizer optimizer;
};

struct Loops {
  void update(const Player& player, const Tensor& x = torch::randn({8, 4})) {
    const Tensor loss = (torch::dropout(player.model(x), 0.3, true) - x).square().mean();
    runtime.backward(loss);
    player.optimizer.step();
    runtime.log({{"loss", loss}});
    count_step();
  }
  void count_step() {
    if (++steps == stop_at && runtime.is_main()) (void)std::raise(SIGTERM);
  }
  void resume() {
    checkpoints.keep("steps", steps);
    runtime.log({{"baseline", 1}});
    runtime.flush_log();
    checkpoints.resume();
  }

  void one_optimizer_after_another() {
    resume();
    while (steps < 20) {
      update(steps < 4 ? first : second);
      checkpoints.save_if_due();
    }
  }

  void slower_second_optimizer() {
    resume();
    while (steps < 20) {
      runtime.backward(second.model(first.model(torch::randn({8, 4}))).square().mean());
      first.optimizer.step();
      count_step();
      if (steps % 4 == 0) second.optimizer.step();
      checkpoints.save_if_due();
    }
  }

  void scheduler_and_save_by_epoch() {
    torch::optim::StepLR halving(first.sgd, 3, 0.5);
    checkpoints.add(halving);
    resume();
    while (steps < 20) {
      update(first);
      if (steps % 2 != 0) continue;
      halving.step();
      checkpoints.save(steps);
    }
  }

  void uneven_stream() {
    int position = 0;
    const auto stream = runtime.prepare_stream([&]() -> std::optional<Tensor> {
      position = (position + 1) % (runtime.is_main() ? 7 : 3);
      if (position == 0) return std::nullopt;
      return torch::full({runtime.is_main() ? 8 : 3, 4}, 0.1 * position);
    });
    checkpoints.add(stream);
    checkpoints.keep_per_rank(
        "position", [&] { return std::to_string(position); },
        [&](const auto& by_rank) { position = std::stoi(by_rank.at(runtime.rank())); });
    resume();
    while (steps < 20) {
      update(first, stream.next());
      checkpoints.save_if_due();
    }
  }

  void pause_after_a_save_begins() {
    while (steps < 15) {
      update(first);
      checkpoints.save_if_due();
    }
    pause();
  }

  xlaunch::Runtime& runtime;
  std::filesystem::path folder;
  int stop_at;
  int steps = 0;
  Player first{runtime};
  Player second{runtime};
  xlaunch::Checkpoints checkpoints =
      runtime.checkpoints(folder / "checkpoints", {.every_updates = 15}, first.model, second.model,
                          first.optimizer, second.optimizer);
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::map<std::string, void (Loops::*)()> by_name = {
      {"one_optimizer_after_another", &Loops::one_optimizer_after_another},
      {"slower_second_optimizer", &Loops::slower_second_optimizer},
      {"scheduler_and_save_by_epoch", &Loops::scheduler_and_save_by_epoch},
      {"uneven_stream", &Loops::uneven_stream},
      {"pause_after_a_save_begins", &Loops::pause_after_a_save_begins},
  };
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    runtime.open_log(arguments.at(1), {.progress = false});
    Loops loops{runtime, arguments.at(1), std::stoi(arguments.at(2))};
    (loops.*by_name.at(arguments.at(0)))();
    runtime.print(std::hexfloat, loops.first.net->weight.sum().item<double>(), ' ',
                  loops.second.net->weight.sum().item<double>());
  });
}
