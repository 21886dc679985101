#pragma once

#include "lib/contract/settings.h"
#include "lib/contract/status_page.h"
#include "runtime/device/device.h"

namespace xlaunch::detail {

/// Throws UsageError if the settings ask for a device that is not there.
c10::Device choose_device(const Settings& settings, int local_rank);

/// Makes the device current, and applies the settings for determinism and TF32.
std::shared_ptr<Device> open_device(c10::Device id, const Settings& settings,
                                    const StatusPage& status);

/// The CPU beside any device, with nothing set up.
std::shared_ptr<Device> host_device();

// One factory for each device.
std::shared_ptr<Device> open_cpu_device();
std::shared_ptr<Device> open_cuda_device(c10::Device id, const Settings& settings,
                                         const StatusPage& status);
/// Null unless the program links xlaunch::xla, whose link options name it.
extern "C" [[gnu::weak]] void xlaunch_open_xla_device(c10::Device id, const Settings& settings,
                                                      const StatusPage& status,
                                                      std::shared_ptr<Device>& opened);

}  // namespace xlaunch::detail
