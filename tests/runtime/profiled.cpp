// A loop for the profiler's tests, which takes its habits as NAME=VALUE. Prints the weights.
#include <sys/syscall.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <unistd.h>
#include <xlaunch/xlaunch.h>

#include <csignal>
#include <iostream>
#include <thread>

namespace {

using torch::Tensor;
namespace kineto = torch::autograd::profiler;

std::map<std::string, std::string> habits;
std::atomic<int> seconds_behind = 0;
bool is_rank_1 = false;

int number(const std::string& name, int otherwise = -1) {
  return habits.contains(name) ? std::stoi(habits.at(name)) : otherwise;
}

void dawdle_in(const std::string& phase) {
  if (is_rank_1 && habits["slow"] == phase)
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
}

struct Net : torch::nn::Module {
  Tensor forward(const Tensor& x) {
    dawdle_in("forward");
    const Tensor hidden = torch::dropout(first(x), 0.2, true);
    hidden.register_hook([](const Tensor&) { dawdle_in("backward"); });
    return second(hidden);
  }

  torch::nn::Linear first = register_module("first", torch::nn::Linear(4, 8));
  torch::nn::Linear second = register_module("second", torch::nn::Linear(8, 4));
};

struct Player {
  explicit Player(xlaunch::Runtime& runtime)
      : model(runtime.prepare(net)), optimizer(runtime.prepare(sgd)) {
    optimizer.set_schedule([](std::int64_t updates) {
      if (updates > 0) dawdle_in("update");
      return 1.0;
    });
  }

  std::shared_ptr<Net> net = std::make_shared<Net>();
  torch::optim::SGD sgd{net->parameters(), 0.1};
  xlaunch::Model<Net> model;
  xlaunch::Optimizer optimizer;
};

void start_own_profiler() {
  const kineto::ProfilerConfig config(kineto::ProfilerState::KINETO);
  kineto::prepareProfiler(config, {kineto::ActivityType::CPU});
  kineto::enableProfiler(config, {kineto::ActivityType::CPU});
}

void use_norm(xlaunch::Runtime& runtime, const Tensor& norm) {
  const std::string use = habits["norm"];
  if (use == "item") (void)norm.item<double>();
  if (use == "compare") (void)(norm > 1);
  if (use == "cpu") (void)norm.cpu();
  if (use == "isfinite") (void)norm.isfinite();
  if (use == "log") runtime.log({{"norm", norm}});
  if (use == "defined" && norm.defined()) runtime.print("norm ", norm.item<double>());
}

void update(xlaunch::Runtime& runtime, const Player& player,
            const xlaunch::Loader<Tensor>& loader) {
  RECORD_USER_SCOPE("the program's \"own\" \xff");
  std::unique_ptr<xlaunch::Scope> held;
  for (int batch = 0; batch < runtime.accumulation_steps(); ++batch) {
    const Tensor& x = loader.next();
    // NOLINTNEXTLINE(modernize-make-unique): a scope cannot move
    if (habits.contains("holds_scope")) held.reset(new xlaunch::Scope(player.model.scope()));
    const auto pass = [&] {
      Tensor loss = (player.model(x) - x).square().mean();
      player.optimizer.backward(loss);
      return loss;
    };
    if (habits.contains("closure")) {
      player.optimizer.step(pass);
      continue;
    }
    pass();
    if (habits.contains("norm")) use_norm(runtime, player.optimizer.clip_grad_norm(1));
    player.optimizer.step();
  }
}

void before_update(std::int64_t step) {
  if (step == number("own_profiler_at")) start_own_profiler();
  if (step == number("throw_at") && is_rank_1) throw std::runtime_error("no luck");
  if (step == number("stop_at") && is_rank_1) (void)std::raise(SIGTERM);
  dawdle_in("other");
  for (int left = is_rank_1 ? number("operators") : 0; left > 0; --left) (void)at::empty({});
}

void train(xlaunch::Runtime& runtime) {
  is_rank_1 = runtime.rank() == 1;
  if (is_rank_1) seconds_behind = number("seconds_behind", 0);
  if (habits.contains("log")) runtime.open_log(habits["log"], {.progress = false});
  std::deque<Player> players;
  for (int index = 0; index < number("optimizers", 1); ++index) players.emplace_back(runtime);
  const auto loader = runtime.prepare_stream([] {
    dawdle_in("data");
    return std::optional(torch::randn({8, 4}));
  });
  auto checkpoints = runtime.checkpoints("checkpoints", {.every_updates = number("save_every", 0)});
  for (const Player& player : players) {
    checkpoints.add(player.model);
    checkpoints.add(player.optimizer);
  }
  const auto save_nothing = [] {
    dawdle_in("save");
    return std::string();
  };
  checkpoints.keep_per_rank("nothing", save_nothing, [](const std::vector<std::string>&) {});
  checkpoints.resume();

  const auto loop = [&] {
    for (auto step = players[0].optimizer.updates() + 1; step <= number("steps"); ++step) {
      before_update(step);
      for (const Player& player : players) update(runtime, player, loader);
      checkpoints.save_if_due();
    }
  };
  if (habits.contains("on_thread")) {
    std::thread(loop).join();
  } else if (habits.contains("in_long_work")) {
    runtime.long_work(loop);
  } else {
    loop();
  }
  if (habits.contains("own_profiler_at"))
    runtime.print("own events ", kineto::disableProfiler()->events().size());
  if (habits.contains("leaves") && is_rank_1) std::_Exit(0);
  if (habits.contains("leaves")) return;
  const xlaunch::Scope whole = players[0].model.whole_parameters();
  runtime.print("weights ", std::hexfloat, players[0].net->first->weight.sum().item<double>());
}

}  // namespace

/// Stands for a host whose clock is wrong, in libtorch too.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const auto result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec -= seconds_behind;
  return static_cast<int>(result);
}

int main(int argc, char** argv) {
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc))
    habits[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  if (!habits.contains("without_run")) return xlaunch::run(train);
  xlaunch::Runtime runtime;
  train(runtime);
}
