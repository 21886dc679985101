// Views, copies and writes through views.

#include <random>

#include "tests/xla/operators/table.h"

namespace operator_table {
namespace {

const Input kBase = {4, 5, 6};

// A product makes the device read the view, which a copy to the host would not.
const Rows kViews({
    {"slices", {kBase}, ROW({x[0].slice(1, 1, 4) * 2, x[0].slice(2, 1, 6, 2) * 2, x[0].select(1, -1) * 2, x[0].slice(0, 1, 4, 2).slice(2, 0, 6, 4) * 2}), kExact},
    {"permutations and reshapes", {kBase}, ROW({x[0].permute({2, 0, 1}) * 2, x[0].permute({1, 2, 0}).reshape({10, -1}) * 2, x[0].unsqueeze(1).expand({-1, 3, -1, -1}) * 2}), kExact},
    {"splits", {kBase}, ROW({x[0].chunk(3, 2)[1] * 2, x[0].unbind(1)[3] * 2, x[0].split_with_sizes({1, 4}, 1)[1] * 2}), kExact},
    {"diagonals", {kBase}, ROW({x[0].diagonal(0, 1, 2) * 2, x[0].diagonal(-1, 0, 2) * 2}), kExact},
    {"windows", {kBase}, ROW({x[0].unfold(2, 3, 1) * 2, x[0].unfold(1, 2, 3) * 2, x[0].unfold(1, 3, 2).unfold(2, 2, 2) * 2}), kExact},
    {"as_strided", {{60}}, ROW({x[0].as_strided({4, 3}, {7, 5}, 2) * 2, x[0].as_strided({5, 5}, {1, 1}, 9) * 2, x[0].as_strided({2, 3, 2}, {0, 11, 3}) * 2, x[0].as_strided({}, {}, 59) * 2}), kExact | kNoViews},
    {"views as other types", {normal({3, 4}).as(at::kFloat), integers({3, 8}, 0, 2).as(at::kByte)},
     ROW({x[0].view(at::kInt) + 1, x[0].view(at::kByte).slice(1, 1, 14, 3) + 1, x[0].view(at::kLong) + 1, x[1].view(at::kShort) + 1, ~x[1].view(at::kBool)}), kNoViews | kNoGradient},
    {"conversions", {uniform({3, 8}, -99, 99), integers({3, 8}, -300, 300), special({3, 8})},
     ROW({x[0].to(at::kBFloat16), x[0].to(at::kHalf), x[0].to(at::kLong), x[1].to(at::kByte), x[1].to(at::kBFloat16), x[2].to(at::kBool), x[2].to(at::kDouble)}), kExact},
    {"clones", {{3, 4, 2, 5}}, ROW({x[0].clone(), x[0].contiguous(), x[0].clone(at::MemoryFormat::ChannelsLast), x[0].transpose(1, 2).clone()}), kExact},
    {"a clone keeps its values", {{3, 4}}, [](const Tensors& x) -> Outputs {
       const Tensor kept = x[0].clone();
       return {kept, x[0].mul_(2)};
     }, kWrites | kExact},
    {"writes through views", {kBase, {5}}, ROW({x[0].select(2, 1).copy_(x[1]), x[0].slice(1, 0, 5, 2).mul_(2), x[0].diagonal(1, 1, 2).fill_(7), x[0].transpose(0, 2)[3].neg_(), x[0].unfold(2, 2, 3).add_(1)}), kWrites | kExact},
    {"a view is overwritten by its own elements in another order", {kBase, kBase, kBase, distinct({5}, 5)},
     [](const Tensors& x) -> Outputs {
       const Tensor column = x[0].select(2, 3);
       const Tensor diagonal = x[1].diagonal(0, 1, 2);
       return {column.copy_(column.flatten().flip(0).view_as(column)), diagonal.copy_(diagonal.flip({0, 1})), x[2].index_copy_(1, x[3], x[2].flip(0))};
     }, kWrites | kExact},
    {"gradients of writes through views", {kBase, {5}}, [](const Tensors& x) -> Outputs {
       const Tensor whole = x[0].clone();
       whole.select(2, 1).copy_(x[1]);
       whole.slice(1, 0, 5, 2).mul_(2);
       return whole;
     }},
    {"writes through views of another type", {integers({3, 4}, 0, 9999).as(at::kInt)}, ROW({x[0].view(at::kByte).slice(1, 1, 7).fill_(3), x[0].view(at::kShort).select(1, 5).add_(1), x[0] + 1}), kWrites | kNoViews},
    {"copies between the host and views", {{3, 4}, {3, 4}, normal({3, 4}).as(at::kDouble).on_cpu(), integers({4}, 0, 9).on_cpu(), normal({2, 3, 4}).on_cpu()},
     ROW({x[0].copy_(x[2]), x[4].copy_(x[1]), x[1].copy_(x[3])}), kWrites | kExact},
    {"a flat bucket", {{3, 4}, {5}}, [](const Tensors& x) -> Outputs {
       const Tensor flat = x[0].new_zeros({24});
       const Tensor first = flat.narrow(0, 0, x[0].numel()).view_as(x[0]).copy_(x[0]);
       const Tensor second = flat.narrow(0, 16, 5).copy_(x[1]);
       flat.narrow(0, 6, 12).mul_(2);
       return {flat * 2, first * 2, second * 2};
     }, kNoGradient | kExact},
    {"resize_", {{3, 4}}, [](const Tensors& x) -> Outputs {
       const Tensor grown = x[0].flatten().clone().resize_({5, 4});
       grown.slice(0, x[0].size(0)).fill_(1);
       return {grown * 2, grown.clone().resize_({2, 3}) * 2};
     }, kNoGradient | kExact},
    {"set_", {{3, 4}}, [](const Tensors& x) -> Outputs {
       const Tensor whole = x[0].new_empty({0}).set_(x[0]);
       const Tensor part = x[0].new_empty({0}).set_(x[0].storage(), 1, {2, 2}, {5, 2});
       return {part.mul_(2), whole * 2, x[0].new_ones({2}).set_()};
     }, kWrites | kExact | kNoEmpty},
});

/// Draws one view after another, to be taken of a tensor on either device.
class ViewChain {
 public:
  explicit ViewChain(std::uint64_t seed) : random_(seed) {}

  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(limit));
  }

  /// No two of its elements share a place.
  Tensor view_of(Tensor x) {
    for (std::int64_t count = below(4); count > 0 && x.dim() > 0; --count) x = one_view_of(x);
    return x;
  }

 private:
  Tensor one_view_of(const Tensor& x) {
    const std::int64_t dimension = below(x.dim());
    const std::int64_t other = below(x.dim());
    const std::int64_t size = x.size(dimension);
    const std::int64_t start = below(size);
    const std::int64_t length = 1 + below(size - start);
    switch (below(7)) {
      case 0:
        return x.transpose(dimension, other);
      case 1:
        return x.select(dimension, start);
      case 2:
        return x.slice(dimension, start / 2, size, 2 + below(2));
      case 3:
        return dimension == other ? x.unsqueeze(other) : x.diagonal(0, dimension, other);
      case 4:
        return x.unfold(dimension, length, length + below(2));
      case 5:
        return x.is_contiguous() ? x.view(-1) : x;
      default:
        return x.narrow(dimension, start, length);
    }
  }

  std::mt19937_64 random_;
};

/// What was read on the way, and then the base.
Tensors write_through_views(const Tensor& base, std::uint64_t seed) {
  ViewChain chain(seed);
  Tensors seen;
  for (int step = 0; step < 6; ++step) {
    const Tensor view = chain.view_of(base);
    const Tensor counting = at::arange(view.numel(), at::kFloat).view(view.sizes());
    switch (chain.below(6)) {
      case 0:
        view.fill_(step);
        break;
      case 1:
        view.copy_(counting);
        break;
      case 2:
        view.add_(counting.to(view.device()));
        break;
      case 3:
        view.copy_(view.flatten().flip(0).view(view.sizes()));
        break;
      case 4:
        seen.push_back(view.clone());
        break;
      default:
        seen.push_back(view.neg_().to(at::kCPU, view.scalar_type(), false, /*copy=*/true));
    }
    seen.push_back(chain.view_of(base) + 1);
  }
  seen.push_back(base);
  return seen;
}

TEST_CASE("random chains of views and writes give what the CPU gives") {
  const std::uint64_t first = std::stoull(setting("TEST_SEED", "0")) * 1000;
  const std::uint64_t count = setting("TEST_ALL_VARIANTS") == "1" ? 200 : 12;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const Tensor base = at::arange(120, at::kFloat).view({4, 5, 6});
    const Tensors found = write_through_views(base.to(device()), seed);
    const Tensors expected = write_through_views(base, seed);
    for (std::size_t index = 0; index < found.size(); ++index)
      CHECK_MESSAGE(equal(found[index].cpu(), expected[index]), index);
  }
}

}  // namespace
}  // namespace operator_table
