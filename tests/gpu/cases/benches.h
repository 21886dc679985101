#pragma once

#include "tests/runtime/support/training.h"

/// Trains for an epoch on `rows`, as the twin does, and returns how far apart they end.
inline double error_after_epoch(Bench& bench, const Rows& rows, int workers) {
  auto& runtime = *bench.runtime;
  const std::int64_t batch_size = 2L * runtime.size();
  for (const auto& batch : runtime.prepare(
           rows, {.global_batch_size = batch_size, .shuffle = false, .workers = workers})) {
    runtime.backward(bench.model(batch.data).square().mean());
    bench.optimizer.step();
  }
  for (const Tensor& inputs : rows.inputs.to(runtime.device()).split(batch_size)) {
    bench.twin.zero_grad();
    bench.twin.forward(inputs).square().mean().backward();
    optim::SGD(bench.twin.parameters(), 0.1).step();
  }
  return distance(weights_of(bench.model), bench.twin.parameters());
}

inline Rows rows_on(torch::Device device) {
  const std::int64_t samples = 12L * world_size();
  // The product is a kernel that the host does not wait for.
  return {pattern({samples, 4}).to(device) * 1, torch::zeros({samples}, device)};
}

/// A prepared Mlp with AdamW, in fp16.
struct HalfBench {
  explicit HalfBench(xlaunch::Runtime& shared_runtime) : runtime(shared_runtime) {}

  /// Returns the seed of the backward pass, which is in proportion to the loss scale.
  Tensor backward(bool overflows) const {
    Tensor seed;
    const Tensor loss = model(input).square().mean() * (overflows ? 1e9 : 1e-2);
    loss.register_hook([&](const Tensor& gradient) { seed = gradient * runtime.size(); });
    optimizer.backward(loss);
    return seed;
  }
  void update(bool overflows) const {
    backward(overflows);
    optimizer.step();
  }
  [[nodiscard]] std::int64_t adam_steps() const {
    const auto& state = *adamw.state().at(net.last->bias.unsafeGetTensorImpl());
    return static_cast<const optim::AdamWParamState&>(state).step();
  }

  xlaunch::Runtime& runtime;
  Tensor input = input_of(runtime, 0);
  Mlp net;
  optim::AdamW adamw{net.parameters(), 0.01};
  xlaunch::Model<Mlp> model = runtime.prepare(net);
  xlaunch::Optimizer optimizer = runtime.prepare(adamw);
};

inline const Settings kFp16{{"PRECISION", "fp16"}};
