// Two optimizers, a moving average and no loader. A critic learns what an action is worth in a
// state, and in every second step an actor learns to please it:
//
//     xlaunch run -n 2 actor_critic out
#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <xlaunch/xlaunch.h>

namespace {

using torch::Tensor;

constexpr std::int64_t kSteps = 400;
constexpr std::int64_t kBatchSize = 61;

struct Net : torch::nn::Module {
  explicit Net(std::int64_t inputs)
      : hidden(register_module("hidden", torch::nn::Linear(inputs, 32))),
        last(register_module("last", torch::nn::Linear(32, 1))) {}
  Tensor forward(const Tensor& x) { return last(hidden(x).tanh()); }
  torch::nn::Linear hidden, last;
};

/// Rows of a state and of noise to explore with. They depend on the step alone, so they are the
/// same on any number of ranks and after a resume.
Tensor draw_batch(std::int64_t step) {
  return torch::rand({kBatchSize, 2}, at::make_generator<at::CPUGeneratorImpl>(step)) * 2 - 1;
}

Tensor reward_of(const Tensor& state, const Tensor& action) {
  return -(action - (2 * state).sin()).square();
}

void follow(const xlaunch::Model<Net>& average, const xlaunch::Model<Net>& model, double weight) {
  const torch::NoGradGuard no_grad;
  const auto whole_average = average.whole_parameters();
  const auto whole_model = model.whole_parameters();
  const auto sources = model->parameters();
  auto source = sources.begin();
  for (const Tensor& parameter : average->parameters()) parameter.lerp_(*source++, weight);
}

void train(xlaunch::Runtime& runtime, const std::filesystem::path& out) {
  const auto actor = runtime.prepare(std::make_shared<Net>(1));
  const auto critic = runtime.prepare(std::make_shared<Net>(2));
  const auto average = runtime.prepare(std::make_shared<Net>(1));
  follow(average, actor, 1);
  torch::optim::Adam actor_adam(actor->parameters(), 1e-2);
  torch::optim::Adam critic_adam(critic->parameters(), 2e-2);
  const auto actor_optimizer = runtime.prepare(actor_adam);
  const auto critic_optimizer = runtime.prepare(critic_adam);
  runtime.open_log(out, {.total_updates = kSteps});
  auto checkpoints = runtime.checkpoints(out / "checkpoints", {.every_updates = 100}, actor, critic,
                                         average, actor_optimizer, critic_optimizer);
  checkpoints.resume();

  for (std::int64_t step = critic_optimizer.updates() + 1; step <= kSteps; ++step) {
    const bool trains_actor = step % 2 == 0;
    const std::int64_t micro_batches = runtime.accumulation_steps();
    const auto parts = draw_batch(step).tensor_split(runtime.world_size() * micro_batches);
    for (std::int64_t micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
      const Tensor rows = parts[runtime.rank() * micro_batches + micro_batch].to(runtime.device());
      const std::int64_t count = rows.size(0);
      const Tensor state = rows.narrow(1, 0, 1);
      const Tensor chosen = average(state).detach();
      const Tensor tried = chosen + rows.narrow(1, 1, 1);
      const Tensor critic_loss =
          torch::mse_loss(critic(torch::cat({state, tried}, 1)), reward_of(state, tried));
      critic_optimizer.backward(critic_loss, count);
      runtime.log({{"critic_loss", critic_loss}, {"reward", reward_of(state, chosen).mean()}},
                  count);
      if (trains_actor) {
        const Tensor actor_loss = -critic(torch::cat({state, actor(state)}, 1)).mean();
        actor_optimizer.backward(actor_loss, count);
        runtime.log({{"actor_loss", actor_loss}}, count);
      }
      critic_optimizer.clip_grad_norm(1);
      critic_optimizer.step();
      if (trains_actor) actor_optimizer.step();
    }
    follow(average, actor, 0.1);
    checkpoints.save_if_due();
  }
  average.save(out / "actor.safetensors");
}

}  // namespace

int main(int argc, char** argv) {
  const std::filesystem::path out = argc > 1 ? argv[1] : "out";
  return xlaunch::run([&](xlaunch::Runtime& runtime) { train(runtime, out); });
}
