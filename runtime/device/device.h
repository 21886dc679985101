#pragma once

#include <ATen/core/Tensor.h>

#include "lib/contract/settings.h"
#include "lib/contract/worker_env.h"
#include "runtime/device/cuda/event.h"

// Devices through libtorch's device-neutral interfaces, so that this builds without CUDA's headers.
namespace xlaunch::detail {

/// This rank's device. Throws UsageError if the settings ask for one that is not there.
c10::Device choose_device(const Settings& settings, const WorkerPlace& place);

/// Makes the device current, sets its allocator up, and applies the settings for determinism and
/// TF32.
void set_up_device(c10::Device device, const Settings& settings);

/// The device that was last set up.
c10::Device training_device();

/// Keeps the tensor's identity, by which modules and optimizers know it.
inline void move_in_place(const at::Tensor& tensor, c10::Device device) {
  if (tensor.device() != device) tensor.set_data(tensor.detach().to(device));
}

/// This thread's, on the device. The CPU has none.
std::optional<c10::Stream> current_stream(c10::Device device);

/// A tensor on its way from the device, so that asking for it does not stall the host.
class DeferredTensor {
 public:
  /// One on the CPU is not copied.
  explicit DeferredTensor(const at::Tensor& tensor);

  /// Waits only for the work that was queued before it was asked for.
  [[nodiscard]] const at::Tensor& read() const;

 private:
  at::Tensor on_host_;
  std::optional<Event> copied_;
};

/// The same for one number, which on the CPU is taken at once.
class DeferredNumber {
 public:
  explicit DeferredNumber(double value) : value_(value) {}
  explicit DeferredNumber(const at::Tensor& tensor);

  [[nodiscard]] double read() const { return late_ ? late_->read().item<double>() : value_; }

 private:
  double value_ = 0;
  std::optional<DeferredTensor> late_;
};

/// Copies tensors to a device through pinned memory, on a stream of their own, from any thread.
class Upload {
 public:
  explicit Upload(c10::Device device) : device_(device) {}

  void start(at::Tensor& tensor);
  /// Orders the calling thread's stream after the copies, and after whatever made the tensors that
  /// were on the device already.
  void join();

 private:
  c10::Device device_;
  std::vector<std::pair<at::Tensor, Event>> arrivals_;
};

}  // namespace xlaunch::detail
