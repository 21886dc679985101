// Times a training step, and prints one JSON line. compare.py runs it beside the peers.
#include <c10/core/CPUAllocator.h>
#include <torch/optim/adamw.h>
#include <xlaunch/exported.h>
#include <xlaunch/xlaunch.h>

#include <CLI/CLI.hpp>
#include <bit>

#include "tests/bench/timing.h"
#include "tests/bench/workloads.h"

namespace {

using bench::Workload;
using Step = std::function<void()>;
using Tensors = std::vector<torch::Tensor>;

torch::Tensor loss_of(const torch::Tensor& scores, const Workload& workload) {
  return torch::cross_entropy_loss(scores.flatten(0, -2), workload.target);
}

Workload build(const std::string& name, torch::Device device) {
  Workload workload = bench::workload_named(name);
  workload.net->to(device);
  workload.input = workload.input.to(device);
  workload.target = workload.target.to(device);
  return workload;
}

torch::Tensor scores_in(const torch::Tensor& output) { return output; }
torch::Tensor scores_in(const xlaunch::Exported::Outputs& outputs) { return outputs[0]; }

template <typename Net>
Step xlaunch_step(xlaunch::Runtime& runtime, const Workload& workload, const Net& net) {
  const auto adamw = std::make_shared<torch::optim::AdamW>(net->parameters());
  const auto model = runtime.prepare(net);
  const auto optimizer = runtime.prepare(*adamw);
  // As a pair, so that the prepared optimizer goes first.
  return [&runtime, workload, kept = std::pair(adamw, optimizer), model] {
    kept.second.zero_grad();
    runtime.backward(loss_of(scores_in(model(workload.input)), workload));
    kept.second.step();
  };
}

Step xlaunch_step(xlaunch::Runtime& runtime, const Workload& workload) {
  return xlaunch_step(runtime, workload, workload.net);
}

/// The workload's model as Python exported it, with the same weights.
Step exported_step(xlaunch::Runtime& runtime, const Workload& workload, const std::string& file) {
  const auto net = std::make_shared<xlaunch::Exported>(file);
  const Tensors weights = workload.net->parameters();
  std::size_t index = 0;
  for (const auto& parameter : net->parameters())
    parameter.detach().copy_(weights.at(index++).detach());
  return xlaunch_step(runtime, workload, net);
}

Step prepared_step(xlaunch::Runtime& runtime, const Workload& workload, const std::string& file) {
  return file.empty() ? xlaunch_step(runtime, workload) : exported_step(runtime, workload, file);
}

/// Plain libtorch with the fused kernel. `meet` is called where xlaunch's ranks must meet.
Step floor_step(Workload workload, const Step& meet = [] {}) {
  const Tensors parameters = workload.net->parameters();
  Tensors means;
  Tensors squares;
  for (const auto& parameter : parameters) {
    means.push_back(torch::zeros_like(parameter));
    squares.push_back(torch::zeros_like(parameter));
  }
  const Tensors steps(parameters.size(), torch::zeros({}, workload.input.device()));
  return [=]() mutable {
    for (const auto& parameter : parameters) parameter.mutable_grad().reset();
    const torch::Tensor loss = loss_of(workload.net->forward(workload.input), workload);
    meet();
    loss.backward();
    meet();
    const torch::NoGradGuard no_grad;
    Tensors gradients;
    gradients.reserve(parameters.size());
    for (const auto& parameter : parameters) gradients.push_back(parameter.grad());
    steps.front().add_(1);
    at::_fused_adamw_(parameters, gradients, means, squares, {}, steps, 1e-3, 0.9, 0.999, 1e-2,
                      1e-8, false, false);
  };
}

double seconds_of(const xlaunch::Runtime& runtime, const Step& step) {
  runtime.barrier();
  const auto start = std::chrono::steady_clock::now();
  step();
  bench::wait_for_device(runtime);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The mean of the ranks' medians.
double median_of(const xlaunch::Runtime& runtime, std::vector<double> values) {
  std::ranges::sort(values);
  return runtime.all_reduce(values[values.size() / 2], xlaunch::Reduce::kMean);
}

/// The host's part of a step on an XLA device: until its program has been handed to the plugin.
std::string tracing_time(const xlaunch::Runtime& runtime, const Step& step) {
  std::vector<double> times(51);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    step();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    bench::wait_for_device(runtime);
  }
  return R"(, "trace_us": )" + std::to_string(median_of(runtime, times));
}

/// The median of first / second over single steps taken in turns, which the machine's drift cannot
/// bias.
double paired_ratio(const xlaunch::Runtime& runtime, const Step& first, const Step& second,
                    double turns) {
  std::vector<double> ratios(static_cast<std::size_t>(turns) + 1);
  for (double& ratio : ratios) {
    ratio = seconds_of(runtime, first);
    ratio /= seconds_of(runtime, second);
  }
  return median_of(runtime, ratios);
}

/// Both start from the same weights, as small gradients are slower to compute with.
std::string exported_ratio(xlaunch::Runtime& runtime, const Workload& workload,
                           const std::string& file, double turns) {
  const Step exported = exported_step(runtime, workload, file);
  const Step written = xlaunch_step(runtime, workload);
  return R"(, "exported_ratio": )" +
         std::to_string(paired_ratio(runtime, exported, written, turns));
}

/// What the drift check adds to a step, against a second runtime that has it off. Updates that
/// compare all weights are counted apart, as a median would pass over them.
std::string drift_check_cost(xlaunch::Runtime& runtime, const std::string& name, double turns) {
  constexpr std::uint64_t kGap = 128;
  setenv("XLAUNCH_DRIFT_CHECK", "false", 1);  // NOLINT(concurrency-mt-unsafe)
  xlaunch::Runtime unchecked;
  setenv("XLAUNCH_DRIFT_CHECK", "true", 1);  // NOLINT(concurrency-mt-unsafe)
  xlaunch::Runtime checked;
  const std::array steps = {xlaunch_step(unchecked, build(name, runtime.device())),
                            xlaunch_step(checked, build(name, runtime.device()))};
  std::vector<double> plain;
  std::vector<double> comparing;
  for (std::uint64_t update = 1; update <= std::max(kGap, static_cast<std::uint64_t>(turns));
       ++update) {
    std::array<double, 2> times{};
    for (const std::uint64_t which : {update % 2, 1 - update % 2})
      times[which] = seconds_of(runtime, steps[which]);
    const bool compares = update % kGap == 0 || std::has_single_bit(update);
    (compares ? comparing : plain).push_back(100 * (times[1] / times[0] - 1));
  }
  const double each = median_of(runtime, plain);
  const double comparison = median_of(runtime, comparing);
  return R"(, "percent_each_step": )" + std::to_string(each) + R"(, "percent_when_comparing": )" +
         std::to_string(comparison) + R"(, "percent_in_all": )" +
         std::to_string(each + (comparison - each) / kGap);
}

}  // namespace

int main(int argc, char** argv) {
  std::string name;
  std::string exported;
  double seconds = 2;
  bool is_floor = false;
  bool is_paired = false;
  bool floor_waits = false;
  bool uses_malloc = false;
  bool times_drift_check = false;
  CLI::App app("Times a training step");
  app.add_option("--workload", name)
      ->required()
      ->check(CLI::IsMember({"mlp", "wide", "gpt", "deep10", "deep100"}));
  app.add_option("--seconds", seconds, "How long to measure")->check(CLI::Range(0.0, 3600.0));
  app.add_flag("--floor", is_floor, "Time the plain step, with no communication");
  app.add_flag("--beside-floor", is_paired, "Also give the floor's time over ours");
  app.add_flag("--floor-waits", floor_waits, "Give that floor barriers around its backward pass")
      ->needs("--beside-floor");
  app.add_flag("--drift-check-cost", times_drift_check, "Also give what the drift check adds")
      ->excludes("--beside-floor");
  app.add_option("--exported", exported, "Time this export of it, and give its time over ours")
      ->excludes("--floor", "--beside-floor", "--drift-check-cost");
  app.add_flag("--malloc", uses_malloc, "Use libtorch's CPU allocator, not the runtime's");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return xlaunch::run([&](xlaunch::Runtime& runtime) {
    if (uses_malloc) c10::SetCPUAllocator(c10::GetDefaultCPUAllocator());
    const Workload workload = build(name, runtime.device());
    std::int64_t parameters = 0;
    for (const auto& parameter : workload.net->parameters()) parameters += parameter.numel();
    const Step step = is_floor ? floor_step(workload) : prepared_step(runtime, workload, exported);
    const double time =
        bench::median_microseconds(runtime, is_paired || times_drift_check ? 0 : seconds, step);
    std::string more =
        times_drift_check ? drift_check_cost(runtime, name, seconds * 1e6 / time) : "";
    if (is_paired) {
      const Step floor = floor_step(build(name, runtime.device()), [&] {
        if (floor_waits) runtime.barrier();
      });
      more = R"(, "floor_ratio": )" +
             std::to_string(paired_ratio(runtime, floor, step, seconds * 1e6 / time));
    }
    if (!exported.empty()) more = exported_ratio(runtime, workload, exported, seconds * 1e6 / time);
    if (runtime.device().is_privateuseone()) more += tracing_time(runtime, step);
    runtime.print(R"({"workload": ")", name, R"(", "parameters": )", parameters, R"(, "step_us": )",
                  std::fixed, time, more, '}');
  });
}
