// The table's rows for neural-network operators.
#include "tests/xla/operators/table.h"

namespace operator_table::layers {
namespace {

using at::Reduction::Mean;
using at::Reduction::None;
using at::Reduction::Sum;

Tensor channels_last(const Tensor& x) {
  return x.contiguous(x.dim() == 4 ? at::MemoryFormat::ChannelsLast
                                   : at::MemoryFormat::ChannelsLast3d);
}

const Input kWide = uniform({3, 40}, -8, 8);

const Rows kActivations({
    {"relu", {tied({3, 4})}, ROW(relu(x[0])), kExact},
    {"relu in place", {{3, 4}}, ROW(x[0].relu_()), kWrites},
    {"relu of integers", {integers({3, 4}, -3, 3)}, ROW(relu(x[0]))},
    {"relu with channels last", {{3, 4, 2, 5}}, ROW(relu(channels_last(x[0])))},
    {"activations of NaN and infinities",
     {special({3, 9})},
     ROW({relu(x[0]), threshold(x[0], 0.5, 2), hardtanh(x[0]), leaky_relu(x[0]), elu(x[0]),
          softplus(x[0]), hardsigmoid(x[0]), log_sigmoid(x[0])})},
    {"threshold", {tied({3, 9})}, ROW(threshold(x[0], 1, -7))},
    {"hardtanh and relu6", {tied({3, 9})}, ROW({hardtanh(x[0], -2, 1), relu6(x[0] * 3)})},
    {"gelu", {kWide}, ROW(gelu(x[0]))},
    {"gelu with tanh", {kWide}, ROW(gelu(x[0], "tanh"))},
    {"gelu into a tensor",
     {{3, 4}, {3, 4}},
     ROW(gelu_out(const_cast<Tensor&>(x[1]), x[0])),
     kWrites},
    {"silu", {kWide}, ROW(silu(x[0]))},
    {"mish", {kWide}, ROW(mish(x[0]))},
    {"leaky_relu", {tied({3, 9})}, ROW(leaky_relu(x[0], 0.2))},
    {"elu, selu and celu", {kWide}, ROW({elu(x[0], 0.7, 1.5, 0.5), selu(x[0]), celu(x[0], 2)})},
    {"activations whose gradients come from their results",
     {kWide},
     [](const Tensors& x) -> Outputs {
       Tensor first = x[0].clone();
       Tensor second = x[0].clone();
       return {elu_(first, 0.7, 1.5, 0.5), leaky_relu_(second, 0.2)};
     }},
    {"hardsigmoid and hardswish", {kWide}, ROW({hardsigmoid(x[0]), hardswish(x[0])})},
    {"softplus", {kWide}, ROW({softplus(x[0] * 20), softplus(x[0], 2, 3)})},
    {"log_sigmoid", {kWide}, ROW(log_sigmoid(x[0] * 16))},
    {"glu", {{3, 4, 6}}, ROW({glu(x[0]), glu(x[0], 1)})},
    {"prelu", {{3, 4, 5}, {4}, {1}}, ROW({prelu(x[0], x[1]), prelu(x[0], x[2])})},
    {"dropout that keeps all", {{3, 4}}, ROW(native_dropout(x[0], 0, true)), kNoEmpty},
    {"dropout out of training",
     {{3, 4}},
     ROW(native_dropout(x[0], 0.5, false)),
     kAnyStrides | kNoEmpty},
});

Tensor masked(const Tensor& x) {
  const Tensor scores = x.clone();
  scores.select(1, 0).fill_(-INFINITY);
  scores.select(2, 1).fill_(-INFINITY);
  return scores;
}

const Input kHeads = {3, 4, 5, 8};

// The CPU's fused attention lays its result out in its own way.
const Rows kAttention({
    {"softmax", {{3, 4, 5}}, ROW({softmax(x[0] * 64, -1), softmax(x[0], 1)})},
    {"log_softmax", {{3, 4, 5}}, ROW({log_softmax(x[0] * 64, -1), log_softmax(x[0], 0)})},
    {"softmax of one number", {normal({})}, ROW({softmax(x[0], 0), log_softmax(x[0], 0)})},
    {"softmax in another type", {{3, 4}}, ROW(softmax(x[0], 1, at::kDouble))},
    {"softmax of masked rows", {{3, 4, 5}}, ROW(_safe_softmax(masked(x[0]), -1))},
    {"causal attention",
     {kHeads, kHeads, kHeads},
     ROW(scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true)),
     kAnyStrides},
    {"attention with a mask",
     {kHeads, {3, 4, 2, 8}, {3, 4, 2, 6}, booleans({3, 1, 5, 2})},
     ROW(scaled_dot_product_attention(x[0], x[1], x[2], x[3])),
     kAnyStrides},
    {"attention with a bias and a scale",
     {kHeads, kHeads, kHeads, {4, 5, 5}},
     ROW(scaled_dot_product_attention(x[0], x[1], x[2], x[3], 0, false, 0.5)),
     kAnyStrides},
    {"grouped-query attention",
     {kHeads, {3, 2, 5, 8}, {3, 2, 5, 8}},
     ROW(scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true, {}, true)),
     kAnyStrides},
});

const Input kImages = {3, 4, 7, 6};
const std::vector<Input> kNormed = {
    kImages, {4}, {4}, normal({4}).fixed(), uniform({4}, 0.5, 2).fixed()};

Outputs train_batch_norm(const Tensor& input, const Tensors& x) {
  const Tensor mean = x[3].clone();
  const Tensor variance = x[4].clone();
  return {batch_norm(input, x[1], x[2], mean, variance, true, 0.3, 1e-3, false), mean, variance};
}

const Rows kNorms({
    {"layer_norm", {{3, 4, 5}, {5}, {5}}, ROW(layer_norm(x[0], {5}, x[1], x[2], 0.1))},
    {"layer_norm with parts left out",
     {{3, 4, 5}, {4, 5}},
     ROW({layer_norm(x[0], {4, 5}), layer_norm(x[0], {4, 5}, x[1]),
          layer_norm(x[0], {4, 5}, {}, x[1])})},
    {"layer_norm far from 0",
     {uniform({3, 64}, 99, 101)},
     ROW(layer_norm(x[0], {64})),
     kNoBf16 | kLoose},
    {"layer_norm's statistics",
     {{3, 4, 5}},
     ROW(native_layer_norm(x[0], {5}, {}, {}, 1e-5)),
     kNoBf16 | kNoGradient},
    {"rms_norm", {{3, 4, 5}, {5}}, ROW(rms_norm(x[0], {5}, x[1]))},
    {"weight_norm",
     {{3, 4, 5}, {3, 1, 1}, {1, 1, 5}},
     ROW({_weight_norm(x[0], x[1], 0), _weight_norm(x[0], x[2], 2)}),
     kNoEmpty},
    {"batch_norm", kNormed, ROW(train_batch_norm(x[0], x))},
    {"batch_norm with channels last", kNormed, ROW(train_batch_norm(channels_last(x[0]), x))},
    {"batch_norm in evaluation", kNormed,
     ROW(batch_norm(x[0], x[1], x[2], x[3], x[4], false, 0.1, 1e-3, false))},
    {"batch_norm of rows alone",
     {{9, 4}},
     ROW(batch_norm(x[0], {}, {}, {}, {}, true, 0, 0.1, false))},
    {"batch_norm as exported", kNormed,
     [](const Tensors& x) -> Outputs {
       const auto trained =
           _native_batch_norm_legit_functional(x[0], x[1], x[2], x[3], x[4], true, 0.3, 1e-3);
       return {get<0>(trained), get<3>(trained), get<4>(trained),
               get<0>(_native_batch_norm_legit(x[0], x[1], x[2], true, 0.3, 1e-3)),
               get<0>(_native_batch_norm_legit_no_training(x[0], x[1], x[2], x[3], x[4], 0, 1e-3))};
     },
     kNoEmpty},
    {"instance_norm",
     {kImages, {4}, {4}},
     ROW(instance_norm(x[0], x[1], x[2], {}, {}, true, 0.1, 1e-5, false)),
     kNoEmpty},
    {"group_norm",
     {kImages, {4}, {4}},
     ROW({group_norm(x[0], 2, x[1], x[2]), group_norm(x[0], 4)})},
    {"group_norm with channels last",
     {kImages, {4}, {4}},
     ROW(group_norm(channels_last(x[0]), 2, x[1], x[2]))},
});

const Rows kEmbeddings({
    {"embedding", {integers({3, 7}, 0, 5), {5, 4}}, ROW(embedding(x[1], x[0]))},
    {"embedding of one int32",
     {integers({}, 0, 5).as(at::kInt), {5, 4}},
     ROW(embedding(x[1], x[0]))},
    {"embedding with padding", {integers({3, 7}, 0, 5), {5, 4}}, ROW(embedding(x[1], x[0], 2))},
    {"embedding scaled by frequency",
     {integers({3, 7}, 0, 5), {6, 4}},
     ROW(embedding(x[1], x[0], -1, true))},
});

/// Under each reduction.
template <typename Loss>
Outputs reduced(const Loss& loss) {
  return {loss(None), loss(Mean), loss(Sum)};
}
#define LOSS(...) ROW(reduced([&](std::int64_t how) { return __VA_ARGS__; }))

const Input kClassWeights = uniform({4}, 0.5, 2).fixed();

const Rows kLosses({
    {"cross entropy", {{9, 4}, integers({9}, 0, 4)}, LOSS(cross_entropy_loss(x[0], x[1], {}, how))},
    {"nll_loss with weights and an ignored class",
     {uniform({9, 4}, -3, 0), integers({9}, 0, 4), kClassWeights},
     LOSS(nll_loss(x[0], x[1], x[2], how, 2))},
    {"nll_loss that ignores all",
     {{9, 4}, integers({9}, -100, -99)},
     LOSS(nll_loss(x[0], x[1], {}, how))},
    {"nll_loss of one sample",
     {{4}, integers({}, 0, 4), kClassWeights},
     LOSS(nll_loss(x[0], x[1], x[2], how))},
    {"cross entropy of images",
     {kImages, integers({3, 7, 6}, -1, 4), kClassWeights},
     LOSS(cross_entropy_loss(x[0], x[1], x[2], how, -1))},
    {"cross entropy of sequences",
     {{3, 4, 5}, integers({3, 5}, 0, 4)},
     LOSS(cross_entropy_loss(x[0], x[1], {}, how))},
    {"cross entropy with label smoothing",
     {{9, 4}, integers({9}, -1, 4)},
     LOSS(cross_entropy_loss(x[0], x[1], {}, how, -1, 0.1))},
    {"cross entropy with soft targets",
     {{9, 4}, uniform({9, 4}, 0, 1), kClassWeights},
     LOSS(cross_entropy_loss(x[0], x[1], x[2], how, -100, 0.1))},
    {"mse_loss", {{3, 4}, {3, 4}}, LOSS(mse_loss(x[0], x[1], how))},
    {"mse_loss that broadcasts", {{3, 4}, normal({4}).fixed()}, LOSS(mse_loss(x[0], x[1], how))},
    {"l1_loss", {tied({3, 4}), tied({3, 4})}, LOSS(l1_loss(x[0], x[1], how))},
    {"smooth_l1_loss", {{3, 9}, {3, 9}}, LOSS(smooth_l1_loss(x[0], x[1], how, 0.7))},
    // bf16 has ties, where the CPU's gradient is not 0.
    {"smooth_l1_loss with beta 0",
     {{3, 9}, {3, 9}},
     ROW(smooth_l1_loss(x[0], x[1], Mean, 0)),
     kNoBf16},
    {"huber_loss", {{3, 9}, {3, 9}}, LOSS(huber_loss(x[0], x[1], how, 0.7))},
    {"binary_cross_entropy",
     {uniform({3, 4}, 0.05, 0.95), uniform({3, 4}, 0, 1), kClassWeights},
     LOSS(binary_cross_entropy(x[0], x[1], x[2], how))},
    {"binary_cross_entropy at 0 and 1",
     {booleans({3, 9}), booleans({3, 9})},
     ROW(binary_cross_entropy(x[0].to(at::kFloat), x[1].to(at::kFloat), {}, None))},
    {"binary_cross_entropy_with_logits",
     {{3, 4}, uniform({3, 4}, 0, 1), kClassWeights, kClassWeights},
     LOSS(binary_cross_entropy_with_logits(x[0], x[1], x[2], x[3], how))},
    {"kl_div",
     {{3, 4}, uniform({3, 4}, 0.1, 1)},
     ROW({kl_div(x[0], x[1], Sum), kl_div(x[0], x[1], None, true)})},
});

const Input kVolumes = {3, 2, 4, 5, 6};

const Rows kConvolutions({
    {"conv1d", {{3, 4, 9}, {6, 2, 4}, {6}}, ROW(conv1d(x[0], x[1], x[2], 2, 1, 1, 2))},
    {"conv2d", {kImages, {5, 4, 2, 2}, {5}}, ROW(conv2d(x[0], x[1], x[2], 1, 1))},
    {"conv2d with strides and dilation",
     {kImages, {5, 4, 2, 2}},
     ROW(conv2d(x[0], x[1], {}, {3, 2}, at::IntArrayRef{0, 4}, {1, 2}))},
    {"conv2d with channels last", {kImages, {5, 4, 2, 2}}, ROW(conv2d(channels_last(x[0]), x[1]))},
    {"depthwise conv2d", {kImages, {8, 1, 2, 4}, {8}}, ROW(conv2d(x[0], x[1], x[2], 2, 1, 1, 4))},
    {"conv2d of one image",
     {{4, 7, 6}, {5, 4, 3, 3}},
     ROW(conv2d(x[0], x[1], {}, 1, "same")),
     kNoEmpty},
    {"conv3d", {kVolumes, {4, 2, 2, 1, 4}, {4}}, ROW(conv3d(x[0], x[1], x[2], {1, 2, 2}, 1))},
    {"conv_transpose1d", {{3, 4, 9}, {4, 2, 4}}, ROW(conv_transpose1d(x[0], x[1], {}, 2, 1))},
    {"conv_transpose2d",
     {kImages, {4, 5, 2, 4}, {10}},
     ROW(conv_transpose2d(x[0], x[1], x[2], {3, 1}, {2, 1}, {2, 1}, 2, {1, 2}))},
    {"conv_transpose3d", {kVolumes, {2, 4, 2, 2, 2}}, ROW(conv_transpose3d(x[0], x[1], {}, 2))},
});

const Rows kPooling({
    {"max_pool2d", {tied(kImages.shape)}, ROW(max_pool2d_with_indices(x[0], 2))},
    {"max_pool2d with channels last", {kImages}, ROW(max_pool2d(channels_last(x[0]), 2))},
    {"max_pool2d that overlaps",
     {tied(kImages.shape)},
     ROW(max_pool2d_with_indices(x[0], 3, 2, 1))},
    {"max_pool2d with dilation and ceil_mode",
     {{4, 8, 9}},
     ROW(max_pool2d_with_indices(x[0], {2, 3}, {3, 2}, {1, 0}, {2, 1}, true))},
    {"max_pool2d of NaN and infinities",
     {special(kImages.shape)},
     ROW(max_pool2d_with_indices(x[0], 2, 1, 1))},
    // In bf16, the CPU rounds after each of the many gradients that it adds up.
    {"max_pool2d with a wide window", {kImages}, ROW(max_pool2d(x[0], 5, 1, 2)), kNoBf16},
    {"max_pool1d", {{3, 4, 9}}, ROW({max_pool1d(x[0], 3, 2), max_pool1d(x[0], 9, 1)})},
    {"max_pool3d", {kVolumes}, ROW(max_pool3d_with_indices(x[0], {2, 3, 2}, {2, 1, 3}, 1))},
    {"avg_pool2d", {kImages}, ROW({avg_pool2d(x[0], 2), avg_pool2d(channels_last(x[0]), 3, 1, 1)})},
    {"avg_pool2d's divisors",
     {kImages},
     ROW({avg_pool2d(x[0], 3, 2, 1, true), avg_pool2d(x[0], 3, 2, 1, true, false),
          avg_pool2d(x[0], 2, 2, 0, true, true, 7)})},
    {"avg_pool1d", {{3, 4, 9}}, ROW(avg_pool1d(x[0], 2, 3))},
    {"avg_pool3d", {kVolumes}, ROW(avg_pool3d(x[0], 2, {1, 2, 2}, 1, false, false)), kNoBf16},
    {"adaptive_avg_pool2d",
     {kImages},
     ROW({adaptive_avg_pool2d(x[0], {1, 1}), adaptive_avg_pool2d(x[0], {4, 9}),
          adaptive_avg_pool2d(channels_last(x[0]), {2, 2})})},
    {"adaptive_avg_pool3d", {kVolumes}, ROW(adaptive_avg_pool3d(x[0], {2, 2, 4}))},
    {"nearest upsampling",
     {kImages, kVolumes},
     ROW({upsample_nearest1d(x[0].flatten(2), 50), upsample_nearest2d(x[0], {14, 4}),
          upsample_nearest2d(channels_last(x[0]), {11, 15}, 1.7, 2.5),
          upsample_nearest3d(x[1], {8, 5, 7})})},
    {"linear upsampling",
     {kImages, kVolumes},
     ROW({upsample_linear1d(x[0].flatten(2), 50, false), upsample_bilinear2d(x[0], {14, 4}, true),
          upsample_bilinear2d(channels_last(x[0]), {11, 15}, false, 1.7, 2.5),
          upsample_trilinear3d(x[1], {8, 5, 1}, false)})},
});

// The CPU's cells work in place on their gates, whose strides their results then have.
const Rows kRecurrent({
    {"lstm_cell",
     {{3, 4}, {3, 5}, {3, 5}, {20, 4}, {20, 5}, {20}, {20}},
     ROW(lstm_cell(x[0], {x[1], x[2]}, x[3], x[4], x[5], x[6])),
     kAnyStrides},
    {"lstm with no bias",
     {{3, 2, 4}, {1, 3, 5}, {1, 3, 5}, {20, 4}, {20, 5}},
     ROW(get<0>(lstm(x[0], {x[1], x[2]}, {x[3], x[4]}, false, 1, 0, true, false, true))),
     kAnyStrides | kNoBf16 | kNoEmpty},
    {"gru_cell",
     {{3, 4}, {3, 5}, {15, 4}, {15, 5}, {15}, {15}},
     ROW(gru_cell(x[0], x[1], x[2], x[3], x[4], x[5])),
     kAnyStrides},
});

}  // namespace
}  // namespace operator_table::layers
