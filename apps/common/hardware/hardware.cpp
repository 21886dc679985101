#include "apps/common/hardware/hardware.h"

#include <algorithm>
#include <array>
#include <set>

#include "apps/common/hardware/sysfs.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kGoogleVendor = "0x1ae0";
constexpr std::array<std::string_view, 5> kTpuDevices = {
    "0x0027",  // v2 and v3
    "0x005e",  // v4
    "0x0062",  // v5p
    "0x0063",  // v5e
    "0x006f",  // v6e
};
constexpr std::string_view kTpu7xDevice = "0x0076";

/// The vendor's network and disk controllers are on every cloud machine. Its TPUs have the class
/// "processing accelerator", or in older generations "unassigned".
bool has_accelerator_class(const fs::path& device) {
  const std::string code = first_word(device / "class");
  return code.starts_with("0x12") || code.starts_with("0xff");
}

}  // namespace

TpuChips detect_tpu_chips(const fs::path& root) {
  TpuChips known;
  TpuChips unknown;
  std::set<fs::path> tpu7x_slots;
  std::error_code no_pci_bus;
  for (const auto& device : fs::directory_iterator(root / "sys/bus/pci/devices", no_pci_bus)) {
    if (first_word(device.path() / "vendor") != kGoogleVendor) continue;
    const std::string id = first_word(device.path() / "device");
    if (id == kTpu7xDevice) {
      // Each of a chip's two devices is a PCI function, as in 0000:00:04.0 and 0000:00:04.1.
      tpu7x_slots.insert(device.path().stem());
    } else if (std::ranges::count(kTpuDevices, id) > 0) {
      ++known.count;
    } else if (has_accelerator_class(device.path())) {
      ++unknown.count;
      unknown.unknown_id = concat(kGoogleVendor, ':', id);
    }
  }
  if (!tpu7x_slots.empty()) return {static_cast<int>(tpu7x_slots.size()), 2};
  return known.count > 0 ? known : unknown;
}

Hardware detect_hardware(const Environment& environment, bool cpu_only) {
  if (cpu_only) return {.cores = usable_cores()};
  GpuList visible = detect_gpus(environment);
  TpuChips chips = detect_tpu_chips();
  NumaTopology numa = visible.gpus.empty() ? NumaTopology{} : read_numa_topology();
  return {.cores = usable_cores(),
          .gpus = std::move(visible.gpus),
          .why_no_gpus = std::move(visible.why_none),
          .tpu_chips = chips.count,
          .tpu_processes_per_chip = chips.processes_per_chip,
          .unknown_tpu = std::move(chips.unknown_id),
          .installed_gpus = std::move(visible.installed),
          .numa = std::move(numa)};
}

std::string describe_tpu_chips(const Hardware& hardware) {
  if (hardware.unknown_tpu.empty()) {
    return counted(hardware.tpu_chips, "TPU chip") +
           (hardware.tpu_processes_per_chip > 1
                ? concat(" of ", hardware.tpu_processes_per_chip, " devices")
                : "");
  }
  return concat(counted(hardware.tpu_chips, "unknown Google accelerator"), " (PCI id ",
                hardware.unknown_tpu, ')');
}

std::string counted(std::size_t count, std::string_view noun) {
  return concat(count == 0 ? "no" : std::to_string(count), ' ', noun, count == 1 ? "" : "s");
}

std::string describe_hardware(const Hardware& hardware) {
  std::vector<std::string> gpus;
  gpus.reserve(hardware.gpus.size());
  for (const Gpu& gpu : hardware.gpus) {
    gpus.push_back(concat(gpus.size(), ": ", gpu.name.empty() ? gpu.id : gpu.name));
  }
  return concat(counted(hardware.cores, "core"), ", ", describe_tpu_chips(hardware), " and ",
                counted(gpus.size(), "GPU"),
                gpus.empty() ? ": " + hardware.why_no_gpus : concat(" (", join(gpus, ", "), ')'));
}

}  // namespace xlaunch
