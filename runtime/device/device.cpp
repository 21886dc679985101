#include "runtime/device/device.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdlib>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/device/cpu/block_allocator.h"

namespace xlaunch::detail {
namespace {

using Streams = c10::impl::VirtualGuardImpl;

c10::Device latest_device = c10::kCPU;

/// The allocator caches memory by stream, so each device's uploads keep to one.
c10::Stream upload_stream(c10::Device device) {
  static std::mutex mutex;
  static std::unordered_map<c10::Device, c10::Stream> streams;
  const std::scoped_lock lock(mutex);
  if (!streams.contains(device)) {
    streams.emplace(device, Streams(device.type()).getStreamFromGlobalPool(device));
  }
  return streams.at(device);
}

}  // namespace

c10::Device choose_device(const Settings& settings, const WorkerPlace& place) {
  const std::string wanted = settings.text("hardware.device");
  if (wanted == "tpu") {
    throw UsageError(
        "libtorch has no TPU device, so a C++ program cannot train on one; use --device cpu, or "
        "launch a torch_xla or JAX program");
  }
  const int gpus = wanted != "cpu" && at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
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
  if (place.local_rank >= gpus && gpus > 1 && settings.text("hardware.backend") != "gloo") {
    throw UsageError(concat("local rank ", place.local_rank, " has no GPU of its own, as ", gpus,
                            " are visible; start fewer processes, or share with --backend gloo"));
  }
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(place.local_rank % gpus)};
}

c10::Device training_device() { return latest_device; }

void set_up_device(c10::Device device, const Settings& settings) {
  latest_device = device;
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
    if (tf32 == "true" && !device.is_cuda()) {
      throw UsageError("training.tf32 needs a CUDA device; set it to auto on the CPU");
    }
    context.setAllowTF32CuBLAS(tf32 == "true");
    context.setAllowTF32CuDNN(tf32 == "true");
  }
  if (device.is_cpu()) {
    use_block_allocator();
    return;
  }
  context.lazyInitDevice(device.type());
  Streams(device.type()).setDevice(device);
}

std::optional<c10::Stream> current_stream(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  return Streams(device.type()).getStream(device);
}

DeferredTensor::DeferredTensor(const at::Tensor& tensor) : on_host_(tensor) {
  if (tensor.is_cpu()) return;
  on_host_ = at::empty(tensor.sizes(), tensor.options().device(c10::kCPU).pinned_memory(true));
  on_host_.copy_(tensor.detach(), /*non_blocking=*/true);
  copied_.emplace(tensor.device());
}

const at::Tensor& DeferredTensor::read() const {
  if (copied_) copied_->block_host();
  return on_host_;
}

DeferredNumber::DeferredNumber(const at::Tensor& tensor) {
  if (tensor.is_cpu()) {
    value_ = tensor.item<double>();
  } else {
    late_.emplace(tensor);
  }
}

void Upload::start(at::Tensor& tensor) {
  if (device_.is_cpu() || !tensor.is_cpu() || tensor.layout() != at::kStrided) {
    if (tensor.device() != device_) tensor = tensor.to(device_);
    if (!device_.is_cpu()) arrivals_.emplace_back(tensor, Event(device_));
    return;
  }
  const c10::StreamGuard on_side_stream(upload_stream(device_));
  // Even if it is pinned already, as its owner may fill it again before the device has read it.
  const at::Tensor pinned = at::empty_like(tensor, tensor.options().pinned_memory(true));
  tensor = pinned.copy_(tensor).to(device_, /*non_blocking=*/true);
  arrivals_.emplace_back(tensor, Event(device_));
}

void Upload::join() {
  for (const auto& [tensor, made] : std::exchange(arrivals_, {})) {
    const c10::Stream consumer = Streams(device_.type()).getStream(device_);
    if (consumer == made.stream()) continue;
    made.block_stream(consumer);
    // Or the allocator could hand its memory to the next batch while it is still in use.
    if (tensor.layout() == at::kStrided) tensor.record_stream(consumer);
  }
}

}  // namespace xlaunch::detail
