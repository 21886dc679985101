#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {

void add_tensor_lowerings(Lowerings& table) {
  add_factory_lowerings(table);
  add_pointwise_lowerings(table);
  add_reduction_lowerings(table);
  add_matrix_lowerings(table);
  add_rearranging_lowerings(table);
  add_indexing_lowerings(table);
  add_random_lowerings(table);
}

}  // namespace xlaunch::detail::xla
