#include "runtime/device/open.h"

#include <ATen/Context.h>

#include <cstdlib>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/torch_compat/accelerator.h"

namespace xlaunch::detail {
namespace {

std::shared_ptr<Device> open_xla_device(c10::Device id, const Settings& settings,
                                        const StatusPage& status) {
  if (xlaunch_open_xla_device == nullptr) {
    throw UsageError(
        "this program has no XLA device, which TPUs and PJRT plugins need; add xlaunch::xla to its "
        "target_link_libraries, or use --device cpu");
  }
  std::shared_ptr<Device> opened;
  xlaunch_open_xla_device(id, settings, status, opened);
  return opened;
}

}  // namespace

c10::Device choose_device(const Settings& settings, int local_rank) {
  const std::string wanted = settings.text("hardware.device");
  if (wanted == "tpu" || wanted == "xla" ||
      (wanted == "auto" && !settings.text("xla.pjrt_plugin").empty()))
    return {c10::kPrivateUse1, 0};
  const int gpus = wanted == "cpu" ? 0 : count_gpus();
  if (gpus == 0 && wanted != "cuda") return c10::kCPU;
  if (gpus == 0) {
    throw UsageError(
        at::Context::hasCUDART()
            ? "the device is cuda, but CUDA finds no GPU; check nvidia-smi and "
              "CUDA_VISIBLE_DEVICES, or use --device cpu"
            : "the device is cuda, but this program was built with a libtorch that has no CUDA; "
              "build it against one that has (scripts/build.sh --cuda), or use --device cpu");
  }
  // With one visible GPU, a scheduler has given each task its own.
  if (local_rank >= gpus && gpus > 1 && settings.text("hardware.backend") != "gloo") {
    throw UsageError(concat("local rank ", local_rank, " has no GPU of its own, as ", gpus,
                            " are visible; start fewer processes, or share with --backend gloo"));
  }
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(local_rank % gpus)};
}

std::shared_ptr<Device> open_device(c10::Device id, const Settings& settings,
                                    const StatusPage& status) {
  if (!id.is_cpu() && !id.has_index()) {
    throw std::invalid_argument(
        concat("give the adopted group's device an index, as in ", id, ":0"));
  }
  at::Context& context = at::globalContext();
  if (settings.boolean("training.deterministic")) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): cuBLAS takes this only from the environment
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
    context.setDeterministicAlgorithms(true, false);
    context.setDeterministicFillUninitializedMemory(false);
    context.setDeterministicCuDNN(true);
    context.setBenchmarkCuDNN(false);
  }
  if (const std::string tf32 = settings.text("training.tf32"); tf32 != "auto") {
    if (tf32 == "true" && !id.is_cuda()) {
      throw UsageError("training.tf32 needs a CUDA device; set it to auto on any other");
    }
    context.setAllowTF32CuBLAS(tf32 == "true");
    context.setAllowTF32CuDNN(tf32 == "true");
  }
  if (id.is_privateuseone()) return open_xla_device(id, settings, status);
  return id.is_cpu() ? open_cpu_device() : open_cuda_device(id, settings, status);
}

}  // namespace xlaunch::detail
