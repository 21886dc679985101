// The device draws other numbers than the CPU, so they are held against their distributions.
#include <ATen/CPUGeneratorImpl.h>

#include "runtime/device/xla/start.h"
#include "tests/xla/operators/table.h"

namespace operator_table {
namespace {

constexpr std::int64_t kDraws = 40'000;

const Rows kCertainDraws({
    {"draws with one outcome",
     {{3, 4}, {3, 4}, {3, 4}, {3, 4}, integers({3, 4}, 0, 9), booleans({4}).as(at::kFloat)},
     ROW({x[0].uniform_(2, 2), x[1].normal_(3, 0), x[2].bernoulli_(1.0), x[3].bernoulli_(x[5]),
          x[4].random_(-7, -6)}),
     kWrites | kExact},
    {"normal with no deviation",
     {{3, 4}},
     ROW({at::normal(x[0], 0.0), at::normal(2.0, x[0] * 0), at::normal(x[0], x[0] * 0)}),
     kNoGradient | kExact | kAnyStrides},
    {"multinomial with one outcome",
     {integers({3}, 0, 5)},
     ROW({multinomial(one_hot(x[0], 5) * 0.5, 1), multinomial(one_hot(x[0], 5) * 0.5, 4, true)})},
});

Tensor blank(at::ScalarType type = at::kFloat) {
  return at::empty({kDraws}, at::device(device()).dtype(type));
}

/// Kolmogorov and Smirnov's test, which a right distribution fails once in a million times.
bool follows(const Tensor& draws, const std::function<Tensor(const Tensor&)>& distribution) {
  const Tensor sorted = std::get<0>(draws.cpu().to(at::kDouble).sort());
  const Tensor gaps = distribution(sorted) - at::linspace(0, 1, kDraws, at::kDouble);
  return gaps.abs().max().item<double>() < 2.7 / std::sqrt(kDraws);
}

/// Whether the draws, from 0 on, come as often as that, to five standard deviations.
bool has_shares(const Tensor& draws, const std::vector<double>& shares) {
  const Tensor counts = bincount(draws.cpu().to(at::kLong), {}, std::ssize(shares));
  const Tensor expected = at::tensor(shares) * kDraws;
  return counts.sizes() == expected.sizes() &&
         ((counts - expected).abs() <= 5 * expected.sqrt()).all().item<bool>();
}

TEST_CASE("random numbers follow their distributions") {
  at::manual_seed(std::stoull(setting("TEST_SEED", "0")));
  const auto before = xlaunch::detail::xla::statistics().host_operators;
  for (const auto type : {at::kFloat, at::kBFloat16, at::kDouble}) {
    CAPTURE(type);
    const Tensor flat = blank(type).uniform_(-1, 3);
    const Tensor bell = blank(type).normal_(1, 2);
    const Tensor waits = blank(type).exponential_(4);
    CHECK(follows(flat, [](const Tensor& x) { return (x + 1) / 4; }));
    CHECK(flat.cpu().min().item<double>() >= -1);
    CHECK(flat.cpu().max().item<double>() < 3);
    CHECK(follows(bell, [](const Tensor& x) { return special_ndtr((x - 1) / 2); }));
    CHECK(follows(waits, [](const Tensor& x) { return 1 - exp(-4 * x); }));
  }
  CHECK(has_shares(blank().bernoulli_(0.2), {0.8, 0.2}));
  CHECK(has_shares(bernoulli(blank().fill_(0.7)), {0.3, 0.7}));
  CHECK(has_shares(blank(at::kBool).random_(), {0.5, 0.5}));
  CHECK(has_shares(blank().random_(4), {0.25, 0.25, 0.25, 0.25}));
  CHECK(has_shares(at::randint(-2, 3, {kDraws}, at::device(device()).dtype(at::kLong)) + 2,
                   {0.2, 0.2, 0.2, 0.2, 0.2}));
  CHECK(follows(blank(at::kLong).random_(), [](const Tensor& x) { return x / 0x1p63; }));
  CHECK(follows(blank(at::kLong).random_(INT64_MIN, std::optional<std::int64_t>()),
                [](const Tensor& x) { return x / 0x1p64 + 0.5; }));

  const Tensor weights = at::tensor({1.0F, 0.0F, 3.0F, 4.0F}).to(device());
  CHECK(has_shares(multinomial(weights, kDraws, true), {0.125, 0, 0.375, 0.5}));
  const Tensor pairs = multinomial(weights.expand({kDraws, 4}), 2).cpu();
  CHECK(has_shares(pairs.select(1, 0), {0.125, 0, 0.375, 0.5}));
  CHECK((pairs.select(1, 0) != pairs.select(1, 1)).all().item<bool>());

  const Tensor order = at::randperm(kDraws, at::device(device()).dtype(at::kLong)).cpu();
  CHECK(equal(std::get<0>(order.sort()), at::arange(kDraws)));
  CHECK(has_shares(order < order.roll(1), {0.5, 0.5}));
  CHECK(xlaunch::detail::xla::statistics().host_operators == before);
}

TEST_CASE("draws are independent, and a seed repeats them") {
  at::manual_seed(7);
  const Tensor first = blank().uniform_().cpu();
  const Tensor second = blank().uniform_().cpu();
  const std::vector quarters(4, 0.25);
  CHECK(has_shares((first < 0.5) * 2 + (second < 0.5), quarters));
  for (const std::int64_t lag : {std::int64_t{1}, kDraws / 2})
    CHECK(has_shares((first < 0.5) * 2 + (first.roll(lag) < 0.5), quarters));

  at::manual_seed(7);
  const auto own = [](std::uint64_t seed) {
    return blank().uniform_(0, 1, at::make_generator<at::CPUGeneratorImpl>(seed)).cpu();
  };
  CHECK(equal(own(1), own(1)));
  CHECK_FALSE(equal(own(1), own(2)));
  CHECK(equal(blank().uniform_().cpu(), first));
}

}  // namespace
}  // namespace operator_table
