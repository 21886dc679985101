// The operators that make values from numbers alone.
#include <ATen/native/RangeUtils.h>

#include "runtime/device/xla/operators/tensor/common.h"

namespace xlaunch::detail::xla {
namespace {

Type type_to_make(const Call& call) {
  return call.out_type().value_or(c10::get_default_dtype_as_scalartype());
}

Results fill_with(const Call& call) {
  TORCH_CHECK(!call[1].isTensor() || call.tensor(1).dim() == 0,
              "fill_ only supports 0-dimension value tensor but got tensor with ",
              call.tensor(1).dim(), " dimensions.");
  return {call.value(1, call.tensor(0).scalar_type())};
}

Results count_by_steps(const Call& call) {
  const Type type = type_to_make(call);
  TORCH_CHECK(type != c10::kBool, "arange is not implemented for Bool tensors");
  const auto count = type == c10::kLong ? at::native::compute_arange_size<std::int64_t>
                                        : at::native::compute_arange_size<double>;
  const std::int64_t length = count(call[0].toScalar(), call[1].toScalar(), call[2].toScalar());
  const Type working = compute_type(type);
  return {convert(call.value(0, working) + scaled(iota(working, length, 0), call, 2), type)};
}

/// Each half counts from its own end, so that both ends are exact.
Results space_evenly(const Call& call) {
  const Type type = type_to_make(call);
  if (!c10::isFloatingType(type)) throw NotLowered();  // truncating needs the CPU's doubles
  const std::int64_t length = call[2].toInt();
  TORCH_CHECK(length >= 0, "number of steps must be non-negative");
  const Type working = compute_type(type);
  const Value start = call.value(0, working);
  if (length <= 1) return {convert(expand(start, length), type)};
  const Value end = call.value(1, working);
  const auto last = static_cast<double>(length - 1);
  const Value step = (end - start) / last;
  const Value index = iota(working, length, 0);
  return {convert(select(compare(Comparison::kLt, index, last / 2), start + step * index,
                         end - step * (last - index)),
                  type)};
}

Results identity_matrix(const Call& call) {
  const Dims shape{call[0].toInt(), call[call.size() - 1].toInt()};
  TORCH_CHECK(shape[0] >= 0 && shape[1] >= 0, "the sizes of eye must not be negative, got ",
              DimsRef(shape));
  const Value is_diagonal =
      compare(Comparison::kEq, iota(c10::kInt, shape, 0), iota(c10::kInt, shape, 1));
  return {convert(is_diagonal, type_to_make(call))};
}

}  // namespace

void add_factory_lowerings(Lowerings& table) {
  append(
      table,
      {
          {"fill_.Scalar", fill_with},
          {"fill_.Tensor", fill_with},
          {"zero_",
           [](const Call& call) -> Results { return {constant(0, call.tensor(0).scalar_type())}; }},
          {"arange.start_out", count_by_steps},
          {"linspace.out", space_evenly},
          {"eye.out", identity_matrix},
          {"eye.m_out", identity_matrix},
      });
}

}  // namespace xlaunch::detail::xla
