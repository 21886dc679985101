#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "apps/common/hardware/hardware.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

/// NVIDIA's management library, opened at run time so that one build serves every machine.
class Nvml {
 public:
  /// Every GPU of the machine, with its UUID as its id.
  GpuList list_gpus() const {
    if (library_ == nullptr) {
      return {{}, concat("no NVIDIA driver is installed (", kNvmlLibrary, " could not be loaded)")};
    }
    if (const int status = call("nvmlInit_v2"); status != kSuccess) return failure(status);
    unsigned count = 0;
    const int status = call("nvmlDeviceGetCount_v2", &count);
    GpuList installed{{}, "the NVIDIA driver reports no GPU"};
    for (unsigned index = 0; status == kSuccess && index < count; ++index) {
      void* device = nullptr;
      // CUDA too skips a GPU that this process may not open.
      if (call("nvmlDeviceGetHandleByIndex_v2", index, &device) == kNoPermission) continue;
      installed.gpus.push_back({text_of("nvmlDeviceGetUUID", device),
                                text_of("nvmlDeviceGetName", device), numa_node(device),
                                mig_instances(device)});
    }
    call("nvmlShutdown");
    return status == kSuccess ? installed : failure(status);
  }

 private:
  static constexpr int kSuccess = 0;
  static constexpr int kNoPermission = 4;
  static constexpr int kFunctionNotFound = 13;

  /// nvmlPciInfo_t
  struct PciInfo {
    std::array<char, 16> legacy_bus_id;
    unsigned domain, bus, device, device_id, subsystem_id;
    std::array<char, 32> bus_id;
  };

  template <typename Signature>
  Signature* find(const char* name) const {
    return reinterpret_cast<Signature*>(dlsym(library_, name));
  }

  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* function = find<int(Arguments...)>(name);
    return function == nullptr ? kFunctionNotFound : function(arguments...);
  }

  std::string text_of(const char* getter, void* device) const {
    std::array<char, 128> text{};
    constexpr unsigned kRoom = 127;
    return device != nullptr && call(getter, device, text.data(), kRoom) == kSuccess ? text.data()
                                                                                     : "";
  }

  std::optional<int> numa_node(void* device) const {
    PciInfo pci{};
    if (device == nullptr || call("nvmlDeviceGetPciInfo_v3", device, &pci) != kSuccess) return {};
    std::array<char, 32> address{};  // NVML's own texts are not spelt as in /sys
    std::snprintf(address.data(), address.size(), "%04x:%02x:%02x.0", pci.domain, pci.bus,
                  pci.device);
    return numa_node_of(address.data());
  }

  std::vector<std::string> mig_instances(void* device) const {
    unsigned most = 0;
    if (device == nullptr || call("nvmlDeviceGetMaxMigDeviceCount", device, &most) != kSuccess) {
      return {};
    }
    std::vector<std::string> uuids;
    for (unsigned index = 0; index < most; ++index) {
      void* instance = nullptr;
      if (call("nvmlDeviceGetMigDeviceHandleByIndex", device, index, &instance) == kSuccess) {
        uuids.push_back(text_of("nvmlDeviceGetUUID", instance));
      }
    }
    return uuids;
  }

  GpuList failure(int status) const {
    auto* describe = find<const char*(int)>("nvmlErrorString");
    return {{},
            concat("the NVIDIA driver does not work (",
                   describe == nullptr ? concat("NVML error ", status) : describe(status), ")")};
  }

  // Never closed: the driver may leave threads running in it.
  void* library_ = dlopen(kNvmlLibrary, RTLD_LAZY | RTLD_LOCAL);
};

std::vector<Gpu> select(const std::vector<std::string>& ids, const std::vector<Gpu>& installed) {
  std::vector<Gpu> gpus;
  for (const std::string& id : ids) {
    if (is_gpu_uuid(id)) {
      const auto match =
          std::ranges::find_if(installed, [&](const Gpu& gpu) { return gpu.id.starts_with(id); });
      gpus.push_back({id, match == installed.end() ? "" : match->name});
      continue;
    }
    const auto index = static_cast<std::size_t>(parse_integer(id).value_or(-1));
    if (index >= installed.size()) break;
    gpus.push_back({id, installed[index].name});
  }
  return gpus;
}

}  // namespace

std::vector<std::string> parse_visible_devices(std::string_view value) {
  std::vector<std::string> ids;
  for (std::string id : split(value, ',')) {
    if (!ids.empty() && is_gpu_uuid(id) != is_gpu_uuid(ids.front())) break;
    if (!is_gpu_uuid(id)) {
      // CUDA reads an index as strtoul does: "1gpu2" is 1.
      const auto index = parse_integer(id.substr(0, id.find_first_not_of("+-0123456789")));
      if (!index || *index < 0) break;
      id = std::to_string(*index);
    }
    if (std::ranges::find(ids, id) != ids.end()) return {};
    ids.push_back(std::move(id));
  }
  return ids;
}

GpuList detect_gpus(const Environment& environment) {
  // Not lookup(): here an empty value differs from none.
  const auto variable = environment.find("CUDA_VISIBLE_DEVICES");
  const bool is_restricted = variable != environment.end();
  std::vector<std::string> ids;
  std::string restriction;
  if (is_restricted) {
    ids = parse_visible_devices(variable->second);
    restriction = concat("CUDA_VISIBLE_DEVICES is ", quote(variable->second));
    if (ids.empty()) return {{}, restriction + ", which hides every GPU"};
  }

  const GpuList installed = Nvml().list_gpus();
  if (installed.gpus.empty()) return {{}, installed.why_none};
  for (std::size_t index = 0; !is_restricted && index < installed.gpus.size(); ++index) {
    ids.push_back(std::to_string(index));
  }
  std::vector<Gpu> gpus = select(ids, installed.gpus);
  if (gpus.empty()) {
    return {{},
            concat(restriction, ", but this machine's GPUs are numbered from 0 to ",
                   installed.gpus.size() - 1)};
  }
  return {std::move(gpus), "", installed.gpus};
}

}  // namespace xlaunch
