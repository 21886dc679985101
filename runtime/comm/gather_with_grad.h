#pragma once

#include "runtime/comm/communicator.h"

namespace xlaunch::detail {

/// `gather_rows`, with gradients that flow back to the rank that each row came from. The backward
/// pass asks `is_discarded` whether this rank's loss has no weight.
at::Tensor gather_with_grad(std::shared_ptr<Communicator> ranks, const at::Tensor& rows,
                            std::function<bool()> is_discarded);

}  // namespace xlaunch::detail
