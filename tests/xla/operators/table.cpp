#include "tests/xla/operators/table.h"

#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <random>

#include "runtime/device/xla/start.h"

namespace operator_table {
namespace {

std::vector<Row>& all_rows() {
  static std::vector<Row> rows;
  return rows;
}

enum class Layout : std::uint8_t { kContiguous, kTransposed, kSliced, kExpanded };

struct Variant {
  const char* name;
  unsigned excluded_by = 0;
  Layout layout = Layout::kContiguous;
  at::ScalarType type = at::kFloat;
  bool is_empty = false;
};

constexpr Variant kPlainVariant{"fp32"};
constexpr std::array<Variant, 5> kOtherVariants{{
    {"bf16", kNoBf16, Layout::kContiguous, at::kBFloat16},
    {"transposed", kNoViews, Layout::kTransposed},
    {"sliced", kNoViews, Layout::kSliced},
    {"expanded", kNoViews | kWrites, Layout::kExpanded},
    {"empty", kNoEmpty, Layout::kContiguous, at::kFloat, true},
}};

/// An input as a view of a contiguous base, which can go to either device.
struct Argument {
  Tensor base;
  Shape sizes;
  Shape strides;
  std::int64_t offset;
};

Argument lay_out(const Tensor& values, Layout layout) {
  Shape sizes = values.sizes().vec();
  Tensor base = values.contiguous();
  Tensor view = base;
  if (layout == Layout::kTransposed && values.dim() > 1) {
    base = values.transpose(0, -1).contiguous();
    view = base.transpose(0, -1);
  } else if (layout == Layout::kExpanded && values.dim() > 1 && values.numel() > 0) {
    base = values.narrow(0, 0, 1).contiguous();
    view = base.expand(sizes);
  } else if (layout == Layout::kSliced) {
    Shape larger{2};
    for (const std::int64_t size : sizes) larger.push_back(size + 2);
    if (!sizes.empty()) larger.back() = 2 * sizes.back() + 1;
    base = at::randint(2, larger).to(values.dtype());
    view = base[1];
    for (std::int64_t dimension = 0; dimension + 1 < values.dim(); ++dimension)
      view = view.narrow(dimension, 1, sizes[dimension]);
    if (!sizes.empty()) view = view.slice(-1, 1, {}, 2);
    view.copy_(values);
  }
  return {base, sizes, view.strides().vec(), view.storage_offset()};
}

std::vector<Argument> make_arguments(const Row& row, const Variant& variant) {
  std::vector<Argument> arguments;
  for (const Input& input : row.inputs) {
    Shape shape = input.shape;
    if (const Shape& first = row.inputs[0].shape; variant.is_empty && !first.empty())
      std::ranges::replace(shape, first[0], 0);
    const Tensor values = input.make(shape);
    const auto usual = values.is_floating_point() ? variant.type : values.scalar_type();
    arguments.push_back(lay_out(values.to(input.type.value_or(usual)), variant.layout));
  }
  return arguments;
}

struct Outcome {
  Tensors outputs;
  Tensors gradients;
  Tensors bases;
};

Tensors gradients_of(const Tensors& outputs, const Tensors& inputs) {
  Tensors roots;
  Tensors weights;
  Tensors leaves;
  std::ranges::copy_if(inputs, std::back_inserter(leaves), &Tensor::requires_grad);
  for (const Tensor& output : outputs) {
    if (!output.defined() || !output.requires_grad()) continue;
    roots.push_back(output);
    weights.push_back(at::randn(output.sizes()).to(output.dtype()).to(output.device()));
  }
  if (roots.empty()) return {};
  return torch::autograd::grad(roots, leaves, weights, {}, false, /*allow_unused=*/true);
}

Outcome run_row(const Row& row, const std::vector<Argument>& arguments, at::Device where,
                std::uint64_t seed) {
  Outcome outcome;
  Tensors inputs;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const auto& [base, sizes, strides, offset] = arguments[index];
    const Input& input = row.inputs[index];
    outcome.bases.push_back(base.clone().to(input.stays_on_cpu ? at::kCPU : where));
    const bool has_gradient = input.has_gradient && base.is_floating_point() &&
                              (row.flags & (kNoGradient | kWrites)) == 0;
    inputs.push_back(outcome.bases.back()
                         .as_strided(sizes, strides, offset)
                         .detach()
                         .requires_grad_(has_gradient));
  }
  outcome.outputs = row.function(inputs).tensors;
  at::manual_seed(seed);
  outcome.gradients = gradients_of(outcome.outputs, inputs);
  return outcome;
}

bool have_same_strides(const Tensor& found, const Tensor& expected) {
  for (std::int64_t dimension = 0; dimension < expected.dim(); ++dimension) {
    if (expected.size(dimension) > 1 && found.stride(dimension) != expected.stride(dimension))
      return expected.numel() == 0;
  }
  return true;
}

/// Empty if they agree.
std::string difference(const Tensor& found, const Tensor& expected, double tolerance,
                       bool with_strides) {
  if (found.defined() != expected.defined()) return "only one is defined";
  if (!found.defined()) return {};
  if (found.dtype() != expected.dtype() || found.sizes() != expected.sizes())
    return c10::str(found.dtype(), found.sizes(), " should be ", expected.dtype(),
                    expected.sizes());
  if (with_strides && !have_same_strides(found, expected))
    return c10::str("the strides ", found.strides(), " should be ", expected.strides());
  if (expected.numel() == 0) return {};
  const bool is_floating = expected.is_floating_point();
  const auto type = is_floating ? at::kDouble : at::kLong;
  const Tensor ours = found.detach().cpu().to(type).flatten();
  const Tensor theirs = expected.detach().to(type).flatten();
  const double scale = std::max(theirs.nan_to_num(0, 0, 0).abs().max().item<double>(), 0.1);
  const Tensor agrees = is_floating
                            ? isclose(ours, theirs, 0, tolerance * scale, /*equal_nan=*/true)
                            : ours == theirs;
  if (agrees.all().item<bool>()) return {};
  const auto first = agrees.to(at::kByte).argmin().item<std::int64_t>();
  return c10::str("element ", first, " is ", ours[first].item(), " and should be ",
                  theirs[first].item(), "; ", (~agrees).sum().item(), " of ", agrees.numel(),
                  " differ");
}

/// One variant of a row, traced but not yet read.
struct Trial {
  const Row* row;
  Variant variant;
  Outcome expected;
  Outcome found;

  [[nodiscard]] std::string name() const { return row->name + " (" + variant.name + "): "; }
};

std::int64_t host_calls() {
  std::int64_t calls = 0;
  for (const auto& entry : xlaunch::detail::xla::statistics().host_operators) calls += entry.second;
  return calls;
}

std::optional<Trial> start_trial(const Row& row, const Variant& variant, std::uint64_t seed) {
  Trial trial{&row, variant};
  at::manual_seed(seed);
  const std::vector<Argument> arguments = make_arguments(row, variant);
  try {
    trial.expected = run_row(row, arguments, at::kCPU, seed + 1);
  } catch (const std::exception& error) {
    if (!variant.is_empty) FAIL_CHECK((trial.name() + "on the CPU: " + error.what()));
    return std::nullopt;
  }
  try {
    const std::int64_t before = host_calls();
    trial.found = run_row(row, arguments, device(), seed + 1);
    const bool was_on_host = host_calls() > before;
    if (!variant.is_empty || was_on_host)
      CHECK_MESSAGE(was_on_host == ((row.flags & kOnHost) != 0),
                    (trial.name() + "operators on the host"));
  } catch (const std::exception& error) {
    FAIL_CHECK((trial.name() + error.what()));
    return std::nullopt;
  }
  return trial;
}

void finish_trial(const Trial& trial) {
  const unsigned flags = trial.row->flags;
  const auto check = [&](const char* kind, const Tensors& found, const Tensors& expected,
                         bool is_exact, bool with_strides) {
    REQUIRE_MESSAGE(found.size() == expected.size(), (trial.name() + "the count of each " + kind));
    for (std::size_t index = 0; index < found.size(); ++index) {
      const bool is_short =
          trial.variant.type == at::kBFloat16 ||
          (found[index].defined() && c10::isReducedFloatingType(found[index].scalar_type()));
      const double tolerance = (is_short ? 2e-2 : 2e-5) * ((flags & kLoose) != 0 ? 10 : 1);
      const std::string fault =
          difference(found[index], expected[index], is_exact ? 0 : tolerance, with_strides);
      CHECK_MESSAGE(fault.empty(), c10::str(trial.name(), kind, ' ', index, ": ", fault));
    }
  };
  const bool is_exact = (flags & kExact) != 0;
  try {
    check("output", trial.found.outputs, trial.expected.outputs, is_exact,
          (flags & kAnyStrides) == 0);
    check("gradient", trial.found.gradients, trial.expected.gradients, false, false);
    check("input", trial.found.bases, trial.expected.bases, is_exact, false);
  } catch (const std::exception& error) {
    FAIL_CHECK((trial.name() + "it, or a row traced with it, failed to run: " + error.what()));
  }
}

TEST_CASE("each row of the table gives what the CPU gives") {
  constexpr std::size_t kTrialsInProgram = 8;  // a program has a fixed cost to compile
  const bool runs_all = setting("TEST_ALL_VARIANTS") == "1";
  std::vector<Trial> trials;
  for (const Row& row : all_rows()) {
    if (row.name.find(setting("TEST_ROWS")) == std::string::npos) continue;
    std::mt19937_64 random(std::hash<std::string>()(row.name + setting("TEST_SEED", "0")));
    std::vector<Variant> variants;
    std::ranges::copy_if(kOtherVariants, std::back_inserter(variants), [&](const Variant& variant) {
      return (row.flags & variant.excluded_by) == 0;
    });
    std::ranges::shuffle(variants, random);
    if (!runs_all && variants.size() > 1) variants.resize(1);
    variants.insert(variants.begin(), kPlainVariant);
    for (const Variant& variant : variants) {
      if (auto trial = start_trial(row, variant, random())) trials.push_back(std::move(*trial));
    }
    if (trials.size() >= kTrialsInProgram)
      std::ranges::for_each(std::exchange(trials, {}), finish_trial);
  }
  std::ranges::for_each(trials, finish_trial);
}

}  // namespace

Rows::Rows(std::vector<Row> rows) { std::ranges::move(rows, std::back_inserter(all_rows())); }

Input Input::fixed() const {
  Input changed = *this;
  changed.has_gradient = false;
  return changed;
}

Input Input::as(at::ScalarType kept) const {
  Input changed = *this;
  changed.type = kept;
  return changed;
}

Input Input::on_cpu() const {
  Input changed = *this;
  changed.stays_on_cpu = true;
  return changed;
}

Input normal(Shape shape) {
  return {std::move(shape), [](const Shape& sizes) { return at::randn(sizes); }};
}

Input uniform(Shape shape, double low, double high) {
  return {std::move(shape),
          [=](const Shape& sizes) { return at::empty(sizes).uniform_(low, high); }};
}

Input tied(Shape shape) {
  return {std::move(shape),
          [](const Shape& sizes) { return at::randint(-3, 4, sizes, at::kFloat); }};
}

Input special(Shape shape) {
  const auto make = [](const Shape& sizes) {
    const Tensor values = at::randn(c10::multiply_integers(sizes));
    const Tensor unusual = at::tensor({NAN, INFINITY, -INFINITY, 0.0F, -0.0F});
    const std::int64_t count = (values.numel() + 1) / 2;
    values.narrow(0, 0, count).copy_(unusual.repeat(count).narrow(0, 0, count));
    return values.index_select(0, at::randperm(values.numel(), at::kLong)).view(sizes);
  };
  return Input(std::move(shape), make).fixed();
}

Input integers(Shape shape, std::int64_t low, std::int64_t high) {
  return {std::move(shape),
          [=](const Shape& sizes) { return at::randint(low, high, sizes, at::kLong); }};
}

Input distinct(Shape shape, std::int64_t high) {
  return {std::move(shape), [=](Shape sizes) {
            const std::int64_t count = std::exchange(sizes.back(), high);
            return at::rand(sizes).argsort().narrow(-1, 0, count);
          }};
}

Input booleans(Shape shape) { return integers(std::move(shape), 0, 2).as(at::kBool); }

}  // namespace operator_table
