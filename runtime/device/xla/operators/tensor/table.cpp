#include "runtime/device/xla/operators/lowering.h"

namespace xlaunch::detail::xla {

void add_tensor_lowerings(Lowerings& /*table*/) {}

}  // namespace xlaunch::detail::xla
