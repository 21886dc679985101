#include "runtime/comm/rows.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "lib/base/text.h"

namespace xlaunch::detail {

at::Tensor rows_unless(bool discard, const at::Tensor& tensor) {
  const at::Tensor rows = tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor;
  return discard ? rows.narrow(0, 0, 0) : rows;
}

at::Tensor pad_to_widest(const Communicator& ranks, const at::Tensor& rows, double padding) {
  if (rows.dim() == 1) return rows;
  const RankValues sizes =
      ranks.agree(concat("all_gather of rows of ", rows.dim(), " dimensions"),
                  std::vector<double>(rows.sizes().begin(), rows.sizes().end()));
  auto shape = rows.sizes().vec();
  std::vector<std::int64_t> pads;  // from the last dimension back
  for (std::size_t dimension = shape.size() - 1; dimension > 0; --dimension) {
    double widest = 0;
    for (int rank = 0; rank < ranks.size(); ++rank) {
      if (sizes.at(rank, 0) > 0 || sizes.max(0) == 0)
        widest = std::max(widest, sizes.at(rank, dimension));
    }
    const auto width = static_cast<std::int64_t>(widest);
    pads.insert(pads.end(), {0, width - std::exchange(shape[dimension], width)});
  }
  if (shape == rows.sizes()) return rows;
  return rows.size(0) == 0 ? rows.new_empty(shape) : at::constant_pad_nd(rows, pads, padding);
}

GatheredRows gather_rows(const Communicator& ranks, const at::Tensor& tensor) {
  const Channel& channel = ranks.channel_for(tensor);
  at::Tensor own = rows_unless(false, tensor.detach()).contiguous();
  const RankValues lengths =
      ranks.agree(concat("all_gather of rows of ", own.toString(), own.sizes().slice(1)),
                  {static_cast<double>(own.size(0))});
  const auto length = [&](int rank) { return static_cast<std::int64_t>(lengths.at(rank, 0)); };
  const auto longest = static_cast<std::int64_t>(lengths.max(0));

  auto shape = own.sizes().vec();
  if (shape[0] < longest) {
    shape[0] = longest - shape[0];
    own = at::cat({own, own.new_zeros(shape)}).contiguous();
  }
  shape[0] = longest * ranks.size();
  GatheredRows result{own.new_empty(shape), 0};
  if (own.numel() > 0) channel.all_gather(result.rows, own).wait();

  const bool ragged = !lengths.same(0);
  std::vector<at::Tensor> parts;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (rank < ranks.rank()) result.own_start += length(rank);
    if (ragged) parts.push_back(result.rows.narrow(0, rank * longest, length(rank)));
  }
  if (ragged) result.rows = at::cat(parts);
  return result;
}

}  // namespace xlaunch::detail
