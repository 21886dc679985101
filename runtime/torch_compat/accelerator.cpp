#include "runtime/torch_compat/accelerator.h"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace xlaunch::detail {

using Streams = c10::impl::VirtualGuardImpl;

int count_gpus() { return at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0; }

void make_current(c10::Device device) {
  at::globalContext().lazyInitDevice(device.type());
  Streams(device.type()).setDevice(device);
}

std::optional<c10::Device> accelerator_in_use() {
  const auto type = at::getAccelerator();
  if (!type) return std::nullopt;
  const auto& hooks = at::globalContext().getAcceleratorHooksInterface(type);
  const c10::DeviceIndex count = hooks.deviceCount();
  for (int offset = 0; offset < count; ++offset) {  // the current one first
    const auto index = static_cast<c10::DeviceIndex>((hooks.getCurrentDevice() + offset) % count);
    if (hooks.hasPrimaryContext(index)) return c10::Device(*type, index);
  }
  return std::nullopt;
}

c10::Stream stream_of(c10::Device device) { return Streams(device.type()).getStream(device); }

c10::Stream stream_from_pool(c10::Device device) {
  return Streams(device.type()).getStreamFromGlobalPool(device);
}

}  // namespace xlaunch::detail
