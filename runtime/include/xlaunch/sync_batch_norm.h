#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/options/batchnorm.h>
#include <torch/nn/pimpl.h>

#include "xlaunch/group.h"

namespace xlaunch {

/// In place of `torch::nn::BatchNorm1d`, `2d` or `3d`, with the same options and tensor names. In
/// training it normalises over the batches of all the group's ranks, so it is then collective.
class SyncBatchNormImpl : public torch::nn::Cloneable<SyncBatchNormImpl> {
 public:
  SyncBatchNormImpl(Group group, const torch::nn::BatchNormOptions& batch_norm_options);

  void reset() override;
  at::Tensor forward(const at::Tensor& input);

  torch::nn::BatchNormOptions options;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  at::Tensor num_batches_tracked;

 private:
  void track(const at::Tensor& mean, const at::Tensor& variance, const at::Tensor& count);

  Group group_;
};

TORCH_MODULE(SyncBatchNorm);

}  // namespace xlaunch
