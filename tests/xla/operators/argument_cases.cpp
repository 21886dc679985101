// What the general operators do with bad arguments, and with numbers that change.

#include "runtime/device/xla/start.h"
#include "tests/xla/operators/table.h"

namespace operator_table {
namespace {

using Misuses = std::vector<std::function<Outputs(const Tensors&)>>;

/// A matrix of 3 by 4, and the integers 0, 1, 4 and -1.
Tensors misused_tensors(at::Device where) {
  return {at::rand({3, 4}).to(where), at::tensor({0, 1, 4, -1}, at::kLong).to(where)};
}

TEST_CASE("arguments that the CPU refuses are errors at the call") {
  const Misuses misuses{
      ROW(x[0] + x[0].t()),
      ROW(x[1].mul_(0.5)),
      ROW(x[0][0].add_(x[0])),
      ROW(x[0][0].expand({3, 4}).add_(x[0])),
      ROW(add(x[1], x[1], 0.5)),
      ROW(-(x[1] > 0)),
      ROW(x[0] & x[0]),
      ROW(x[1] % 0),
      ROW(pow(x[1], -1)),
      ROW(div(x[0], x[0], "up")),
      ROW(where(x[0], x[0], x[0])),
      ROW(x[0][0].masked_fill_(x[0] > 0, 1)),
      ROW(x[0].fill_(x[1])),
      ROW(at::arange(0, 5, -1, x[0].options())),
      ROW(sum(x[0], 2)),
      ROW(sum(x[0], {1, -1})),
      ROW(mean(x[1])),
      ROW(var(x[1])),
      ROW(max(x[0].slice(0, 0, 0))),
      ROW(topk(x[0], 5)),
      ROW(mm(x[0], x[0])),
      ROW(dot(x[0], x[0])),
      ROW(dot(x[0][0], x[1])),
      ROW(at::cat({x[0], x[0].t()})),
      ROW(flip(x[0], {0, 0})),
      ROW(index_select(x[0], 0, x[0][0])),
      ROW(index_select(x[0], 0, x[1].view({2, 2}))),
      ROW(gather(x[0], 0, x[1])),
      ROW(x[0].index_put_({x[1] > 0}, x[0][0][0])),
      ROW(x[0].index_put_({x[1] * 0}, x[1])),
      ROW(x[0].index_put_({x[1] * 0}, x[0])),
      ROW(x[0].uniform_(1, 0)),
      ROW(x[1].normal_()),
      ROW(x[0].bernoulli_(1.5)),
      ROW(x[1].to(at::kByte).random_(0, 300)),
      ROW(multinomial(x[0], 5)),
  };
  for (std::size_t index = 0; index < misuses.size(); ++index) {
    CAPTURE(index);
    CHECK_THROWS(misuses[index](misused_tensors(at::kCPU)));
    CHECK_THROWS_AS(misuses[index](misused_tensors(device())), c10::Error);
  }
}

TEST_CASE("values that the CPU refuses are errors once they are computed") {
  const std::vector<std::pair<const char*, Misuses::value_type>> misuses{
      {"out of bounds", ROW(x[0].index({x[1]}))},
      {"out of bounds", ROW(x[0].index_put_({x[1] * -1}, x[0][0].clone()))},
      {"in index_select", ROW(index_select(x[0], 1, x[1].slice(0, 3)))},
      {"in index_add", ROW(index_add(x[0], 1, x[1], x[0]))},
      {"in index_copy", ROW(index_copy(x[0], 1, x[1], x[0]))},
      {"in index_fill", ROW(index_fill(x[0], 1, x[1], 0))},
      {"in gather", ROW(gather(x[0][0], 0, x[1].abs()))},
      {"in scatter", ROW(scatter(x[0][0], 0, x[1], 0))},
      {"ZeroDivisionError", ROW(floor_divide(x[1], x[1]))},
      {"bernoulli_", ROW(bernoulli(x[0] + 2))},
      {"multinomial", ROW(multinomial(x[0] * 0, 1))},
  };
  for (const auto& [message, misuse] : misuses) {
    CHECK_THROWS(misuse(misused_tensors(at::kCPU)));
    CHECK_THROWS_WITH(misuse(misused_tensors(device())).tensors[0].cpu(),
                      doctest::Contains(message));
  }
}

Tensor use_numbers(const Tensor& x, double number, std::int64_t whole) {
  Tensor y = add(x, x, number) * number + (number - x) / (number + 2) + full_like(x, number);
  y = lerp(y, x, number).addcmul(x, x, number).clamp(-number - 9, number + 9);
  y = addmm(y, x, x, number, number).masked_fill(x > number, number).tril(whole);
  y = y + pow(x, number + 4) + pow(number + 1, x) + where(x < number, x, number);
  return y + at::arange(whole, whole + 4, x.options()) + var(x, {0}, at::Scalar(number));
}

TEST_CASE("numbers that change compile nothing") {
  const Tensor x = at::rand({4, 4});
  const Tensor there = x.to(device());
  std::optional<std::int64_t> compiled;
  std::int64_t whole = -1;
  for (const double number : {0.3, 0.0, 1.0, 0.5, 2.0}) {
    const Tensor drawn =
        empty_like(there).normal_(number, number) + empty_like(there).uniform_(0, number) +
        empty_like(there).bernoulli_(number / 2) + empty_like(there).random_(whole + 2);
    CHECK(allclose(use_numbers(there, number, whole).cpu(), use_numbers(x, number, whole), 1e-4,
                   1e-5));
    const std::int64_t now = xlaunch::detail::xla::statistics().programs_compiled;
    CHECK(now == compiled.value_or(now));
    compiled = now;
    ++whole;
  }
}

}  // namespace
}  // namespace operator_table
