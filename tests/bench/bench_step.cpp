// Times a training step, and prints one JSON line. compare_steps.py runs it beside the peers.
#include <torch/optim/adamw.h>
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>

#include "tests/bench/timing.h"
#include "tests/bench/workloads.h"

namespace {

using bench::Workload;
using Tensors = std::vector<torch::Tensor>;

torch::Tensor loss_of(const torch::Tensor& scores, const Workload& workload) {
  return torch::cross_entropy_loss(scores.flatten(0, -2), workload.target);
}

double time_xlaunch(xlaunch::Runtime& runtime, const Workload& workload, double seconds) {
  torch::optim::AdamW adamw(workload.net->parameters());
  const auto model = runtime.prepare(workload.net);
  const auto optimizer = runtime.prepare(adamw);
  return bench::median_microseconds(runtime, seconds, [&] {
    optimizer.zero_grad();
    runtime.backward(loss_of(model(workload.input), workload));
    optimizer.step();
  });
}

/// Plain libtorch with the fused kernel, each rank on its own. It has the runtime's allocator.
double time_floor(const xlaunch::Runtime& runtime, Workload workload, double seconds) {
  workload.net->to(runtime.device());
  const Tensors parameters = workload.net->parameters();
  Tensors means;
  Tensors squares;
  for (const auto& parameter : parameters) {
    means.push_back(torch::zeros_like(parameter));
    squares.push_back(torch::zeros_like(parameter));
  }
  const torch::Tensor step = torch::zeros({}, runtime.device());
  const Tensors steps(parameters.size(), step);
  Tensors gradients;
  return bench::median_microseconds(runtime, seconds, [&] {
    gradients.clear();
    for (const auto& parameter : parameters) parameter.mutable_grad().reset();
    loss_of(workload.net->forward(workload.input), workload).backward();
    const torch::NoGradGuard no_grad;
    for (const auto& parameter : parameters) gradients.push_back(parameter.grad());
    step.add_(1);
    at::_fused_adamw_(parameters, gradients, means, squares, {}, steps, 1e-3, 0.9, 0.999, 1e-2,
                      1e-8, false, false);
  });
}

}  // namespace

int main(int argc, char** argv) {
  std::string name;
  double seconds = 2;
  bool is_floor = false;
  CLI::App app("Times a training step");
  app.add_option("--workload", name)
      ->required()
      ->check(CLI::IsMember({"mlp", "wide", "gpt", "deep10", "deep100"}));
  app.add_option("--seconds", seconds, "How long to measure")->check(CLI::Range(0.0, 3600.0));
  app.add_flag("--floor", is_floor, "Time the plain step, with no communication");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    Workload workload = bench::workload_named(name);
    workload.input = workload.input.to(runtime.device());
    workload.target = workload.target.to(runtime.device());
    std::int64_t parameters = 0;
    for (const auto& parameter : workload.net->parameters()) parameters += parameter.numel();
    const double time = is_floor ? time_floor(runtime, workload, seconds)
                                 : time_xlaunch(runtime, workload, seconds);
    runtime.print(R"({"workload": ")", name, R"(", "parameters": )", parameters, R"(, "step_us": )",
                  std::fixed, time, '}');
  });
}
