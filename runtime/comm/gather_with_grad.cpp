
#include <torch/csrc/autograd/custom_function.h>

#include "lib/base/text.h"
#include "runtime/comm/rows.h"

namespace xlaunch::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Origin : torch::CustomClassHolder {
  std::shared_ptr<Communicator> ranks;
  std::function<bool()> is_discarded;
  std::int64_t start = 0;
  std::int64_t length = 0;
};

struct GatherWithGrad : torch::autograd::Function<GatherWithGrad> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& rows,
                            const c10::intrusive_ptr<Origin>& origin) {
    auto gathered = gather_rows(*origin->ranks, rows);
    origin->start = gathered.own_start;
    origin->length = rows.size(0);
    context->saved_data["origin"] = c10::IValue::make_capsule(origin);
    return gathered.rows;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto origin =
        c10::static_intrusive_pointer_cast<Origin>(context->saved_data["origin"].toCapsule());
    if (at::GradMode::is_enabled()) {
      throw std::logic_error(
          "all_gather_with_grad and SyncBatchNorm do not give gradients of gradients");
    }
    if (origin->is_discarded() && origin->length > 0) {
      throw std::logic_error(
          "a count of 0 would discard gradients that other ranks' losses send to this rank's rows, "
          "through all_gather_with_grad or SyncBatchNorm; weight the loss by hand instead");
    }
    const at::Tensor sum = gradients[0].detach().clone(at::MemoryFormat::Contiguous);
    if (origin->is_discarded()) sum.zero_();
    origin->ranks->agree(
        concat("the backward pass of all_gather_with_grad on ", sum.device().type()));
    origin->ranks->channel_for(sum).all_reduce(sum).wait();
    return {sum.narrow(0, origin->start, origin->length), {}};
  }
};

}  // namespace

at::Tensor gather_with_grad(std::shared_ptr<Communicator> ranks, const at::Tensor& rows,
                            std::function<bool()> is_discarded) {
  auto origin = c10::make_intrusive<Origin>();
  origin->ranks = std::move(ranks);
  origin->is_discarded = std::move(is_discarded);
  return GatherWithGrad::apply(rows, origin);
}

}  // namespace xlaunch::detail
