// The part of libnvidia-ml.so.1 that xlaunch calls. MOCK_NVML_GPUS gives the number of GPUs,
// MOCK_NVML_DENIED the index of one that may not be opened, and MOCK_NVML_BROKEN fails the start.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr int kSuccess = 0;
constexpr int kUninitialised = 1;
constexpr int kNoPermission = 4;
constexpr int kVersionMismatch = 18;

bool started = false;
std::array<unsigned, 64> devices;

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
  if (index == variable("MOCK_NVML_DENIED", devices.size())) return kNoPermission;
  devices.at(index) = index;
  *device = &devices.at(index);
  return kSuccess;
}

int nvmlDeviceGetName(void* device, char* name, unsigned room) {
  std::snprintf(name, room, "Mock GPU %c", 'A' + *static_cast<unsigned*>(device));
  return kSuccess;
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned room) {
  std::snprintf(uuid, room, "GPU-9e8d35e%u-0000-0000-0000-000000000000",
                *static_cast<unsigned*>(device));
  return kSuccess;
}

}  // extern "C"
