#include "runtime/device/device.h"

namespace xlaunch::detail {

DeferredNumber::DeferredNumber(Device& device, const at::Tensor& tensor) {
  if (is_in_host_memory(tensor)) {
    value_ = tensor.item<double>();
  } else {
    tensor_ = device.read_later(tensor);
  }
}

}  // namespace xlaunch::detail
