// The table of operators. Each row runs on the CPU and on the XLA device, and the two must agree in
// values, types, shapes, strides and gradients, with no operator on the host. Each also runs in
// bf16, on inputs that are views, and on empty ones.
#pragma once

#include <ATen/ATen.h>
#include <c10/util/Logging.h>

#include <functional>
#include <string>
#include <tuple>
#include <vector>

// After libtorch, whose logging has a macro of this name.
#undef CHECK
#include <doctest/doctest.h>

namespace operator_table {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Shape = std::vector<std::int64_t>;

struct Input {
  /// Normal values, in the variant's floating type. A shape alone stands for this.
  Input(std::initializer_list<std::int64_t> sizes) : shape(sizes) {}
  Input(Shape sizes, std::function<Tensor(const Shape&)> maker)
      : shape(std::move(sizes)), make(std::move(maker)) {}

  /// Not made to require a gradient.
  [[nodiscard]] Input fixed() const;
  /// Of this type in every variant.
  [[nodiscard]] Input as(at::ScalarType kept) const;
  /// Left on the CPU in both runs.
  [[nodiscard]] Input on_cpu() const;

  Shape shape;
  /// On the CPU, from libtorch's default generator.
  std::function<Tensor(const Shape&)> make = [](const Shape& sizes) { return at::randn(sizes); };
  std::optional<at::ScalarType> type;
  bool has_gradient = true;
  bool stays_on_cpu = false;
};

/// For no dimensions, write normal({}).
Input normal(Shape shape);
Input uniform(Shape shape, double low, double high);
/// Floats that are whole numbers from -3 to 3, so that there are ties and zeros.
Input tied(Shape shape);
/// Normal values among NaN, both infinities and both zeros. It has no gradient.
Input special(Shape shape);
/// int64, from `low` to below `high`.
Input integers(Shape shape, std::int64_t low, std::int64_t high);
/// int64. Along the last dimension, distinct values below `high`.
Input distinct(Shape shape, std::int64_t high);
Input booleans(Shape shape);

/// What a row returns: a tensor, or a tuple or vector of them.
struct Outputs {
  // NOLINTBEGIN(*-explicit-*)
  Outputs(const Tensor& one) : tensors{one} {}
  Outputs(Tensors several) : tensors(std::move(several)) {}
  Outputs(std::initializer_list<Tensor> several) : tensors(several) {}
  template <typename... Each>
  Outputs(const std::tuple<Each...>& several)
      : tensors(std::apply([](const auto&... each) { return Tensors{each...}; }, several)) {}
  // NOLINTEND(*-explicit-*)

  Tensors tensors;
};

enum Flag : std::uint16_t {
  kNoGradient = 1U << 0U,
  /// The row writes to its inputs, whose whole bases are compared afterwards. It has no gradients,
  /// and no input that is expanded.
  kWrites = 1U << 1U,
  kNoBf16 = 1U << 2U,
  /// The row needs contiguous inputs.
  kNoViews = 1U << 3U,
  /// Otherwise it also runs with 0 for every size that equals the first input's first, if the CPU
  /// takes that.
  kNoEmpty = 1U << 4U,
  kAnyStrides = 1U << 5U,
  /// Values are equal, and not only close.
  kExact = 1U << 6U,
  /// Ten times the tolerance, which is 2e-5 in fp32 and 2e-2 in bf16, of the largest value.
  kLoose = 1U << 7U,
  /// It must run an operator on the host, as other rows must not.
  kOnHost = 1U << 8U,
};

struct Row {
  std::string name;
  std::vector<Input> inputs;
  /// Its inputs are fresh copies, on one device. An in-place form with gradients clones them first.
  std::function<Outputs(const Tensors&)> function;
  unsigned flags = 0;
};

/// At namespace scope: `const Rows kLosses({{"mse", {{3, 4}, {3, 4}}, ROW(mse_loss(x[0],
/// x[1]))}})`.
struct Rows {
  explicit Rows(std::vector<Row> rows);
};

/// For test cases of their own. The first call starts it.
at::Device device();
/// An environment variable. TEST_SEED picks the values and one variant of each row,
/// TEST_ALL_VARIANTS=1 runs them all, and TEST_ROWS only the rows with that text in their names.
std::string setting(const char* name, const char* usual = "");

}  // namespace operator_table

/// A row's function, whose inputs are `x`.
#define ROW(...)                                                                     \
  []([[maybe_unused]] const operator_table::Tensors& x) -> operator_table::Outputs { \
    return __VA_ARGS__;                                                              \
  }
