#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/StreamGuard.h>

#include "lib/base/environment.h"
#include "lib/base/text.h"
#include "runtime/device/cuda/event.h"
#include "runtime/device/monitor.h"
#include "runtime/device/open.h"
#include "runtime/torch_compat/accelerator.h"

namespace xlaunch::detail {
namespace {

class CudaDevice : public Device {
 public:
  CudaDevice(c10::Device gpu, const StatusPage& status)
      : Device(gpu, {.is_asynchronous = true,
                     .has_own_memory = true,
                     .sums_pairwise = true,
                     .has_profiled_kernels = true}),
        upload_stream_(stream_from_pool(gpu)),
        monitor_(status) {}

  Pending upload(at::Tensor& tensor) override {
    if (!tensor.is_cpu() || tensor.layout() != at::kStrided) {
      if (tensor.device() != id) tensor = tensor.to(id);
      return after_this_stream(tensor);
    }
    const c10::StreamGuard on_side_stream(upload_stream_);
    // Even if it is pinned already, as its owner may fill it again before the device has read it.
    const at::Tensor pinned = at::empty_like(tensor, tensor.options().pinned_memory(true));
    tensor = pinned.copy_(tensor).to(id, /*non_blocking=*/true);
    return after_this_stream(tensor);
  }

  DeferredTensor read_later(const at::Tensor& tensor) override {
    if (tensor.is_cpu()) return {tensor, {}};
    const at::Tensor on_host =
        at::empty(tensor.sizes(), tensor.options().device(c10::kCPU).pinned_memory(true));
    on_host.copy_(tensor.detach(), /*non_blocking=*/true);
    return {on_host, Pending([copied = Event(tensor.device())] { copied.block_host(); })};
  }

  void flush(std::string_view collective) override {
    monitor_.mark([event = Event(id)] { return event.is_reached(); }, collective);
  }
  void synchronize() override { stream_of(id).synchronize(); }
  [[nodiscard]] std::optional<c10::Stream> stream() const override { return stream_of(id); }

  [[nodiscard]] std::string describe() const override {
    const auto visible =
        split(lookup(current_environment(), "CUDA_VISIBLE_DEVICES").value_or(""), ',');
    if (std::ssize(visible) <= id.index()) return id.str();
    return concat(id, " (", visible[id.index()], " in CUDA_VISIBLE_DEVICES)");
  }

 private:
  /// Orders the stream of whoever waits after the one that is current now.
  [[nodiscard]] Pending after_this_stream(const at::Tensor& tensor) const {
    return Pending([tensor, made = Event(id), gpu = id] {
      const c10::Stream consumer = stream_of(gpu);
      if (consumer == made.stream()) return;
      made.block_stream(consumer);
      // Or the allocator could hand its memory to the next batch while it is still in use.
      if (tensor.layout() == at::kStrided) tensor.record_stream(consumer);
    });
  }

  c10::Stream upload_stream_;  // only one, as the allocator caches memory by stream
  DeviceMonitor monitor_;
};

}  // namespace

std::shared_ptr<Device> open_cuda_device(c10::Device id, const Settings& settings,
                                         const StatusPage& status) {
  make_current(id);
  if (settings.text("training.precision") == "bf16") keep_recurrent_layers_out_of_fp16();
  return std::make_shared<CudaDevice>(id, status);
}

}  // namespace xlaunch::detail
