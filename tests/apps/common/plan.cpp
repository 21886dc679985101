#include <doctest/doctest.h>

#include "apps/common/plan/plan.h"

namespace xlaunch {
namespace {

LaunchPlan plan_for(const Environment& settings, const Hardware& hardware) {
  RunOptions options{.argv = {"train"}};
  for (const auto& [key, value] : settings) options.settings.set(key, value, "xlaunch.toml:1");
  return make_plan(options, hardware, {});
}

std::string variable(const LaunchPlan& plan, const char* name) {
  return plan.variables(plan.workers.back().place).at(name);
}

Hardware gpu_server() { return {.cores = 14, .gpus = {{"0"}, {"1"}, {"2"}, {"3"}}}; }

TEST_CASE("cores are shared out between the processes") {
  CHECK(variable(plan_for({}, gpu_server()), "OMP_NUM_THREADS") == "3");
  CHECK(variable(plan_for({}, {.cores = 14}), "OMP_NUM_THREADS") == "14");
  CHECK(variable(plan_for({{"hardware.processes", "20"}}, {.cores = 14}), "OMP_NUM_THREADS") ==
        "1");
}

TEST_CASE("auto takes GPUs, else TPU chips, else the CPU") {
  CHECK(variable(plan_for({}, gpu_server()), "XLAUNCH_DEVICE") == "cuda");
  CHECK(variable(plan_for({}, {.tpu_chips = 4}), "TPU_VISIBLE_CHIPS") == "3");
  CHECK(variable(plan_for({}, {}), "XLAUNCH_DEVICE") == "cpu");
}

TEST_CASE("a setting that needs one kind of device settles auto") {
  const LaunchPlan per_core = plan_for({{"hardware.processes", "cpu"}}, gpu_server());
  CHECK(per_core.workers.size() == 14);
  CHECK(variable(per_core, "XLAUNCH_DEVICE") == "cpu");
  CHECK(plan_for({{"hardware.backend", "nccl"}}, {}).blockers.size() == 1);
}

TEST_CASE("chosen GPUs are numbered as nvidia-smi does") {
  const LaunchPlan plan = plan_for({{"hardware.gpus", "3,1"}}, gpu_server());
  CHECK(plan.workers.size() == 2);
  CHECK(variable(plan, "CUDA_VISIBLE_DEVICES") == "3,1");
  CHECK(variable(plan, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID");
}

TEST_CASE("a TPU job does not start without its chips") {
  const Environment tpu = {{"hardware.device", "tpu"}, {"tpu.type", "v4-8"}};
  CHECK(plan_for(tpu, {}).blockers.size() == 1);
  CHECK(plan_for(tpu, {.tpu_chips = 4}).blockers.empty());
}

}  // namespace
}  // namespace xlaunch
