#include "apps/common/hardware/hardware.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kGoogleVendor = "0x1ae0";
// The vendor's network and disk controllers are on every cloud machine, so the device id matters.
constexpr std::array<std::string_view, 5> kTpuDevices = {
    "0x0027",  // v2 and v3
    "0x005e",  // v4
    "0x0062",  // v5p
    "0x0063",  // v5e
    "0x006f",  // v6e
};

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace

int count_tpu_chips(const fs::path& root) {
  int chips = 0;
  std::error_code no_pci_bus;
  for (const auto& device : fs::directory_iterator(root / "sys/bus/pci/devices", no_pci_bus)) {
    if (first_word(device.path() / "vendor") != kGoogleVendor) continue;
    chips +=
        static_cast<int>(std::ranges::count(kTpuDevices, first_word(device.path() / "device")));
  }
  return chips;
}

Hardware detect_hardware(const Environment& environment, bool cpu_only) {
  if (cpu_only) return {.cores = usable_cores()};
  GpuList visible = detect_gpus(environment);
  return {.cores = usable_cores(),
          .gpus = std::move(visible.gpus),
          .why_no_gpus = std::move(visible.why_none),
          .tpu_chips = count_tpu_chips()};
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
  return concat(counted(hardware.cores, "core"), ", ", counted(hardware.tpu_chips, "TPU chip"),
                " and ", counted(gpus.size(), "GPU"),
                gpus.empty() ? ": " + hardware.why_no_gpus : concat(" (", join(gpus, ", "), ')'));
}

}  // namespace xlaunch
