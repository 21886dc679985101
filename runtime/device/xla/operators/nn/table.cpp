#include "runtime/device/xla/operators/lowering.h"

namespace xlaunch::detail::xla {

void add_nn_lowerings(Lowerings& /*table*/) {}

}  // namespace xlaunch::detail::xla
