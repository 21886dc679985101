#include "runtime/device/cuda/event.h"

#include <c10/core/DeviceGuard.h>

#include "runtime/torch_compat/accelerator.h"

namespace xlaunch::detail {

Event::Event(c10::Device device)
    : stream_(stream_of(device)),
      event_(new c10::Event(device.type()), [device](const c10::Event* event) {
        try {
          const c10::DeviceGuard on_its_device(device);
          delete event;
        } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the driver has shut down
        }
      }) {
  const c10::DeviceGuard on_its_device(device);
  event_->record(stream_);
}

bool Event::is_reached() const {
  const c10::DeviceGuard on_its_device(stream_.device());
  return event_->query();
}

void Event::block_host() const {
  const c10::DeviceGuard on_its_device(stream_.device());
  event_->synchronize();
}

void Event::block_stream(c10::Stream stream) const {
  const c10::DeviceGuard on_its_device(stream_.device());
  event_->block(stream);
}

}  // namespace xlaunch::detail
