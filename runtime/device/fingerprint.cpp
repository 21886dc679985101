#include "runtime/device/fingerprint.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/scalar_tensor.h>

#include "lib/base/crc32c.h"
#include "runtime/tensor/memory_order.h"

namespace xlaunch::detail {

at::Tensor fingerprint(const at::Tensor& tensor) {
  const auto as_number = at::TensorOptions(tensor.device()).dtype(at::kLong);
  if (tensor.layout() != at::kStrided || tensor.numel() == 0)
    return at::scalar_tensor(0, as_number);
  const at::Tensor flat = in_memory_order(
      tensor.is_non_overlapping_and_dense() ? tensor : tensor.detach().contiguous());
  if (flat.is_cpu()) {
    const std::int64_t checksum = crc32c(flat.const_data_ptr(), flat.nbytes());
    return at::scalar_tensor(checksum, as_number);
  }
  // Integers add up alike in any order. They go in runs, as the kernel first widens its input.
  constexpr std::int64_t kRun = std::int64_t{1} << 22U;
  at::Tensor sum;
  for (const at::Tensor& run :
       flat.view(flat.element_size() < 4 ? at::kByte : at::kInt).split(kRun)) {
    sum = sum.defined() ? sum + run.sum(at::kLong) : run.sum(at::kLong);
  }
  return sum;
}

}  // namespace xlaunch::detail
