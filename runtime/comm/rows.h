#pragma once

#include "runtime/comm/communicator.h"

namespace xlaunch::detail {

struct GatheredRows {
  at::Tensor rows;
  std::int64_t own_start;  // where this rank's rows begin
};

/// The ranks' tensors joined along the first dimension. A single number counts as one row.
GatheredRows gather_rows(const Communicator& ranks, const at::Tensor& tensor);

/// Pads the end of every dimension but the first, to the longest that any rank with rows has.
at::Tensor pad_to_widest(const Communicator& ranks, const at::Tensor& rows, double padding);

/// The tensor as rows, or none of them.
at::Tensor rows_unless(bool discard, const at::Tensor& tensor);

/// `gather_rows`, with gradients that flow back to the rank that each row came from. The backward
/// pass asks `is_discarded` whether this rank's loss has no weight.
at::Tensor gather_with_grad(std::shared_ptr<Communicator> ranks, const at::Tensor& rows,
                            std::function<bool()> is_discarded);

}  // namespace xlaunch::detail
