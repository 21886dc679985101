// Two kinds of attention over [batch, heads, length, width] tensors. Neither lets padding change a
// sample's result, so it does not matter how a batch is cut over the ranks.
#pragma once

#include <torch/types.h>

/// [batch, 1, 1, length]: true where a sequence has a token.
inline torch::Tensor token_mask(const torch::Tensor& lengths, std::int64_t length) {
  return torch::arange(length, lengths.options()) < lengths.view({-1, 1, 1, 1});
}

inline torch::Tensor softmax_attention(const torch::Tensor& queries, const torch::Tensor& keys,
                                       const torch::Tensor& values, const torch::Tensor& lengths) {
  return torch::scaled_dot_product_attention(queries, keys, values,
                                             token_mask(lengths, keys.size(2)));
}

/// [batch, 1, count, length]: the weights that average each of `count` equal stretches of a
/// sequence. A token on a border counts in both, so no stretch is empty.
inline torch::Tensor stretch_weights(const torch::Tensor& lengths, std::int64_t length,
                                     std::int64_t count) {
  const auto token = torch::arange(length, lengths.options()) * count;
  const auto own_length = lengths.view({-1, 1, 1, 1});
  const auto start = torch::arange(count, lengths.options()).unsqueeze(1) * own_length;
  const auto overlaps = (token + count > start).logical_and(token < start + own_length);
  return overlaps / overlaps.sum(3, /*keepdim=*/true);
}

/// Six steps of a third-order iteration towards the pseudo-inverse of a matrix whose rows sum to 1.
inline torch::Tensor pseudo_inverse(const torch::Tensor& matrix) {
  // bf16 is too coarse for it.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto a = matrix.to(torch::kFloat);
  const auto identity = torch::eye(a.size(-1), a.options());
  auto z = a.mT() / a.sum(-2, /*keepdim=*/true).amax(-1, /*keepdim=*/true);
  for (int step = 0; step < 6; ++step) {
    const auto az = a.matmul(z);
    z = z.matmul(13 * identity - az.matmul(15 * identity - az.matmul(7 * identity - az))) / 4;
  }
  return z;
}

/// Nyström attention (Xiong et al., 2021): tokens attend to one another through `landmarks` means
/// of stretches, so the cost is linear in the length.
inline torch::Tensor nystrom_attention(const torch::Tensor& queries, const torch::Tensor& keys,
                                       const torch::Tensor& values, const torch::Tensor& lengths,
                                       std::int64_t landmarks) {
  const auto weights = stretch_weights(lengths, keys.size(2), landmarks);
  const auto query_means = weights.matmul(queries);
  const auto key_means = weights.matmul(keys);
  const double scale = 1 / std::sqrt(static_cast<double>(keys.size(3)));
  const auto between = (query_means.matmul(key_means.mT()) * scale).softmax(3);
  const auto gathered = softmax_attention(query_means, keys, values, lengths);
  return torch::scaled_dot_product_attention(queries, key_means,
                                             pseudo_inverse(between).matmul(gathered));
}
