#include "xlaunch/sync_batch_norm.h"

#include "lib/base/text.h"

namespace xlaunch {

SyncBatchNormImpl::SyncBatchNormImpl(Group group,
                                     const torch::nn::BatchNormOptions& batch_norm_options)
    : options(batch_norm_options), group_(std::move(group)) {
  SyncBatchNormImpl::reset();
}

void SyncBatchNormImpl::reset() {
  const std::int64_t features = options.num_features();
  if (options.affine()) {
    weight = register_parameter("weight", at::ones({features}));
    bias = register_parameter("bias", at::zeros({features}));
  }
  if (options.track_running_stats()) {
    running_mean = register_buffer("running_mean", at::zeros({features}));
    running_var = register_buffer("running_var", at::ones({features}));
    num_batches_tracked = register_buffer("num_batches_tracked", at::zeros({}, at::kLong));
  }
}

at::Tensor SyncBatchNormImpl::forward(const at::Tensor& input) {
  const std::int64_t features = options.num_features();
  if (input.dim() < 2 || input.size(1) != features) {
    throw std::invalid_argument(
        concat("SyncBatchNorm takes [batch, ", features, ", ...], not ", input.sizes()));
  }
  if (!is_training() && options.track_running_stats()) {
    return at::batch_norm(input, weight, bias, running_mean, running_var, false, 0, options.eps(),
                          true);
  }
  const at::Tensor values = input.to(at::promote_types(input.scalar_type(), at::kFloat));
  std::vector<std::int64_t> pooled{0};
  for (std::int64_t dimension = 2; dimension < input.dim(); ++dimension)
    pooled.push_back(dimension);

  // One row from each rank: its count, mean and variance for every feature.
  const std::int64_t own_count = input.numel() / features;
  const auto [own_variance, own_mean] = own_count > 0
                                            ? at::var_mean(values, pooled, false)
                                            : std::tuple(values.sum(pooled), values.sum(pooled));
  const auto rows =
      group_
          .all_gather_with_grad(
              at::stack({at::full_like(own_mean, own_count), own_mean, own_variance}).unsqueeze(0))
          .unbind(1);
  const at::Tensor count = rows[0].detach().sum(0);
  const at::Tensor shares = rows[0].detach() / count;
  const at::Tensor mean = (shares * rows[1]).sum(0);
  const at::Tensor variance = (shares * (rows[2] + (rows[1] - mean).square())).sum(0);
  if (is_training() && options.track_running_stats()) track(mean, variance, count);

  std::vector<std::int64_t> shape(input.dim(), 1);
  shape[1] = features;
  at::Tensor scale = (variance + options.eps()).rsqrt();
  if (options.affine()) scale = scale * weight;
  at::Tensor output = (values - mean.view(shape)) * scale.view(shape);
  if (options.affine()) output = output + bias.view(shape);
  return output.to(input.scalar_type());
}

void SyncBatchNormImpl::track(const at::Tensor& mean, const at::Tensor& variance,
                              const at::Tensor& count) {
  const at::NoGradGuard no_grad;
  num_batches_tracked += 1;
  const auto momentum = options.momentum();
  const at::Tensor rate = momentum ? at::full({}, *momentum, running_mean.options())
                                   : num_batches_tracked.to(running_mean.dtype()).reciprocal();
  running_mean.lerp_(mean.to(running_mean.dtype()), rate);
  running_var.lerp_((variance * count / (count - 1).clamp_min(1)).to(running_var.dtype()), rate);
}

}  // namespace xlaunch
