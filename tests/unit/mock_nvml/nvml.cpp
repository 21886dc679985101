// The part of libnvidia-ml.so.1 that xlaunch calls. MOCK_NVML_GPUS gives the number of GPUs,
// MOCK_NVML_DENIED the index of one that may not be opened, and MOCK_NVML_BROKEN fails the start.
// MOCK_NVML_BUS_IDS lists their PCI addresses, MOCK_NVML_ALIKE makes them all of one model, and
// MOCK_NVML_MIG splits each into that many instances.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

namespace {

constexpr int kSuccess = 0;
constexpr int kUninitialised = 1;
constexpr int kNotSupported = 3;
constexpr int kNoPermission = 4;
constexpr int kNotFound = 6;
constexpr int kVersionMismatch = 18;

constexpr unsigned kMostGpus = 64;
constexpr unsigned kMostInstances = 7;

bool started = false;
// A handle points to its own index here: that of the GPU, plus kMostGpus * (1 + MIG instance).
std::array<unsigned, std::size_t{kMostGpus} * (1 + kMostInstances)> devices;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

unsigned number_of(void* device) { return *static_cast<unsigned*>(device); }

void* handle(unsigned number) { return &(devices.at(number) = number); }

unsigned variable(const char* name, unsigned fallback) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing calls setenv
  return value == nullptr ? fallback : static_cast<unsigned>(std::stoul(value));
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  started = variable("MOCK_NVML_BROKEN", 0) == 0;
  return started ? kSuccess : kVersionMismatch;
}

int nvmlShutdown() {
  started = false;
  return kSuccess;
}

const char* nvmlErrorString(int status) {
  return status == kVersionMismatch ? "Driver/library version mismatch" : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = variable("MOCK_NVML_GPUS", 0);
  return started ? kSuccess : kUninitialised;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  if (index == variable("MOCK_NVML_DENIED", kMostGpus)) return kNoPermission;
  *device = handle(index);
  return kSuccess;
}

int nvmlDeviceGetName(void* device, char* name, unsigned room) {
  const unsigned model = variable("MOCK_NVML_ALIKE", 0) == 0 ? number_of(device) : 0;
  std::snprintf(name, room, "Mock GPU %c", 'A' + model);
  return kSuccess;
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned room) {
  const unsigned number = number_of(device);
  if (number < kMostGpus) {
    std::snprintf(uuid, room, "GPU-9e8d35e%u-0000-0000-0000-000000000000", number);
  } else {
    std::snprintf(uuid, room, "MIG-377e004%u-000%u-0000-0000-000000000000", number % kMostGpus,
                  number / kMostGpus - 1);
  }
  return kSuccess;
}

int nvmlDeviceGetPciInfo_v3(void* device, PciInfo* pci) {
  const char* listed = std::getenv("MOCK_NVML_BUS_IDS");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream addresses(listed == nullptr ? "" : listed);
  std::string address;
  for (unsigned gpu = 0; gpu <= number_of(device); ++gpu) std::getline(addresses, address, ',');
  if (!addresses) return kNotSupported;
  *pci = {};
  char colon = 0;
  std::istringstream(address) >> std::hex >> pci->domain >> colon >> pci->bus >> colon >>
      pci->device;
  std::snprintf(pci->bus_id.data(), pci->bus_id.size(), "%08X:%02X:%02X.0", pci->domain, pci->bus,
                pci->device);
  return kSuccess;
}

int nvmlDeviceGetMaxMigDeviceCount(void* /*device*/, unsigned* count) {
  *count = kMostInstances;
  return kSuccess;
}

int nvmlDeviceGetMigDeviceHandleByIndex(void* device, unsigned index, void** instance) {
  if (index >= variable("MOCK_NVML_MIG", 0)) return kNotFound;
  *instance = handle(number_of(device) + kMostGpus * (1 + index));
  return kSuccess;
}

}  // extern "C"
