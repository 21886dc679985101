// What the table cannot say of the neural-network operators: optimizers over several steps,
// dropout's randomness, what causes compiling, and what is refused.
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "runtime/device/xla/start.h"
#include "runtime/torch_compat/optimizer_step.h"
#include "tests/xla/operators/table.h"

namespace operator_table::layers {
namespace {

namespace optim = torch::optim;
using xlaunch::detail::fused_step;
using xlaunch::detail::xla::statistics;

Tensors on_device(const Tensors& tensors) {
  Tensors copies;
  for (const Tensor& tensor : tensors) copies.push_back(tensor.to(device()));
  return copies;
}

double distance(const Tensors& found, const Tensors& expected) {
  Tensors errors;
  for (std::size_t index = 0; index < found.size(); ++index)
    errors.push_back((found[index].cpu().to(at::kFloat) - expected[index]).abs().max());
  return stack(errors).max().item<double>();
}

void give_gradients(const Tensors& ours, const Tensors& theirs) {
  for (std::size_t index = 0; index < ours.size(); ++index) {
    const Tensor gradient = randn_like(theirs[index]).to(ours[index].dtype());
    ours[index].mutable_grad() = gradient.to(device());
    theirs[index].mutable_grad() = gradient.to(at::kFloat);
  }
}

/// With a rate and a weight decay that change at each step, from 0.
template <typename Optimizer, typename Options>
void check_follows_libtorch(const Options& options, at::ScalarType type = at::kFloat) {
  at::manual_seed(0);
  const Tensors start = {at::randn({5, 3}, type).t(), at::randn({7}, type)};
  const Tensors ours = on_device(start);
  const Tensors theirs = {start[0].to(at::kFloat), start[1].to(at::kFloat)};
  Optimizer fused(ours, options);
  Optimizer looping(theirs, options);
  const auto before = statistics();
  std::int64_t compiled_for_first = 0;
  for (int step = 0; step < 6; ++step) {
    for (Optimizer* optimizer : {&fused, &looping})
      static_cast<Options&>(optimizer->param_groups()[0].options())
          .lr(0.05 * step)
          .weight_decay(0.1 * step);
    give_gradients(ours, theirs);
    fused_step(fused, {});
    looping.step();
    CHECK(distance(ours, theirs) < (type == at::kFloat ? 2e-6 : 4e-2));
    if (step == 0) compiled_for_first = statistics().programs_compiled;
  }
  CHECK(statistics().programs_compiled == compiled_for_first);
  CHECK(statistics().host_operators == before.host_operators);
}

TEST_CASE("optimizers follow libtorch's, and compile only for their first step") {
  check_follows_libtorch<optim::AdamW>(optim::AdamWOptions());
  check_follows_libtorch<optim::AdamW>(optim::AdamWOptions(), at::kBFloat16);
  check_follows_libtorch<optim::AdamW>(optim::AdamWOptions().betas({0, 0.5}).eps(0.1));
  check_follows_libtorch<optim::Adam>(optim::AdamOptions());
  check_follows_libtorch<optim::Adam>(optim::AdamOptions().betas({0.8, 0.5}).amsgrad(true));
  check_follows_libtorch<optim::SGD>(optim::SGDOptions(1));
  check_follows_libtorch<optim::SGD>(optim::SGDOptions(1).momentum(0.9).dampening(0.2));
  check_follows_libtorch<optim::SGD>(optim::SGDOptions(1).momentum(0.9).nesterov(true));
}

TEST_CASE("a skipped update changes nothing") {
  const Tensors theirs = {at::randn({7})};
  const Tensors ours = on_device(theirs);
  optim::AdamW fused(ours, 0.1);
  optim::AdamW looping(theirs, 0.1);
  give_gradients(ours, theirs);
  fused_step(fused, at::ones({}, device()))();
  CHECK(distance(ours, theirs) == 0);
  give_gradients(ours, theirs);
  fused_step(fused, at::zeros({}, device()));
  looping.step();
  CHECK(distance(ours, theirs) < 2e-6);
}

TEST_CASE("libtorch's clipping runs on the device") {
  const Tensors theirs = {at::randn({5, 3}), at::randn({7})};
  const Tensors ours = on_device(theirs);
  give_gradients(ours, theirs);
  const auto before = statistics();
  CHECK(torch::nn::utils::clip_grad_norm_(ours, 1) ==
        doctest::Approx(torch::nn::utils::clip_grad_norm_(theirs, 1)));
  for (const Tensors& each : {ours, theirs}) torch::nn::utils::clip_grad_value_(each, 0.2);
  CHECK(distance({ours[0].grad(), ours[1].grad()}, {theirs[0].grad(), theirs[1].grad()}) < 1e-6);
  CHECK(statistics().host_operators == before.host_operators);
}

TEST_CASE("dropout drops its share anew each time, and a new rate compiles nothing") {
  const Tensor x = at::ones({200, 200}).to(device()).requires_grad_();
  const auto before = statistics();
  std::int64_t compiled_for_first = 0;
  Tensor was_kept;
  double last_rate = 0;
  for (const double rate : {0.1, 0.1, 0.5, 0.9}) {
    x.mutable_grad().reset();
    const Tensor dropped = dropout(x, rate, true);
    dropped.sum().backward();
    const Tensor y = dropped.detach().cpu();
    const Tensor is_kept = y != 0;
    const auto share = [](const Tensor& mask) {
      return mask.to(at::kDouble).mean().item<double>();
    };
    CHECK(std::abs(share(is_kept) - (1 - rate)) < 0.015);
    CHECK(y.allclose(is_kept / (1 - rate)));
    CHECK(x.grad().cpu().equal(y));
    if (was_kept.defined()) {
      CHECK(std::abs(share(is_kept & was_kept) - (1 - rate) * (1 - last_rate)) < 0.015);
    } else {
      compiled_for_first = statistics().programs_compiled;
    }
    was_kept = is_kept;
    last_rate = rate;
  }
  CHECK(statistics().programs_compiled == compiled_for_first);
  CHECK(statistics().host_operators == before.host_operators);
}

TEST_CASE("attention drops its weights, and its gradient the same ones") {
  // Equal scores over one-hot values show each weight.
  const Tensor query = at::zeros({1, 1, 64, 8}, device());
  const Tensor values = at::eye(64).view({1, 1, 64, 64}).to(device()).requires_grad_();
  const auto before = statistics();
  const Tensor attended = scaled_dot_product_attention(query, query, values, {}, 0.25);
  attended.sum().backward();
  const Tensor weights = attended.detach().cpu().squeeze();
  CHECK(weights.allclose((weights != 0) / 48.0));
  CHECK(std::abs(weights.mean().item<double>() * 64 - 1) < 0.05);
  CHECK(values.grad().cpu().squeeze().select(1, 0).allclose(weights.sum(0)));
  CHECK(statistics().host_operators == before.host_operators);
}

#define CHECK_REFUSED(expression, words) CHECK_THROWS_WITH(expression, doctest::Contains(words))

TEST_CASE("values out of range are errors once they are computed") {
  const Tensor x = at::rand({2, 3}).to(device());
  for (const std::int64_t wrong : {-1L, 3L, 1L << 32U}) {
    const Tensor indices = at::tensor({0L, wrong}).to(device());
    CHECK_REFUSED(embedding(x.t(), indices).cpu(), "index is out of range");
    CHECK_REFUSED(cross_entropy_loss(x, indices).cpu(), "out of bounds");
  }
  CHECK_REFUSED(binary_cross_entropy(x + 2, x).cpu(), "between 0 and 1");
}

TEST_CASE("bad arguments to layers are errors at the call") {
  const Tensor x = at::zeros({2, 3, 4, 4}, device());
  const Tensor table = at::zeros({2, 3}, device()).requires_grad_();
  const Tensor indices = at::zeros({2}, x.options().dtype(at::kLong));
  const Tensor kernel = at::zeros({3, 3, 2, 2}, device());
  CHECK_REFUSED(embedding(table, indices, -1, false, true), "no sparse gradients");
  CHECK_REFUSED(embedding(table, x), "Long or Int");
  CHECK_REFUSED(gelu(x, "fast"), "none or tanh");
  CHECK_REFUSED(softmax(x, 4), "Dimension out of range");
  CHECK_REFUSED(glu(x, 1), "must be even");
  CHECK_REFUSED(layer_norm(x, {3}), "normalized_shape");
  CHECK_REFUSED(layer_norm(x, {4}, table), "4 elements");
  CHECK_REFUSED(nll_loss2d(x, indices), "size mismatch");
  CHECK_REFUSED(huber_loss(x, x, at::Reduction::Mean, 0), "non-positive");
  CHECK_REFUSED(conv2d(x, kernel.to(at::kBFloat16)), "should be the same");
  CHECK_REFUSED(conv_transpose2d(x, kernel, {}, 1, 3), "too small");
  CHECK_REFUSED(conv_transpose2d(x, kernel, {}, 1, 0, 1), "output padding");
  CHECK_REFUSED(max_pool3d(x, 5), "too small");
  CHECK_REFUSED(avg_pool2d(x, 2, 2, 2), "at most half");
}

}  // namespace
}  // namespace operator_table::layers
