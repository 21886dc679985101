#include "runtime/device/cpu/block_allocator.h"
#include "runtime/device/open.h"

namespace xlaunch::detail {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice() : Device(c10::kCPU, {}) {}

  Pending upload(at::Tensor& tensor) override {
    if (!tensor.is_cpu()) tensor = tensor.cpu();
    return {};
  }
  DeferredTensor read_later(const at::Tensor& tensor) override { return {tensor.cpu(), {}}; }
  void flush(std::string_view /*collective*/) override {}
  void synchronize() override {}
  void trim_cache() override { release_spare_blocks(); }
};

}  // namespace

std::shared_ptr<Device> host_device() { return std::make_shared<CpuDevice>(); }

std::shared_ptr<Device> open_cpu_device() {
  use_block_allocator();
  return host_device();
}

}  // namespace xlaunch::detail
