#pragma once

#include <ATen/core/ivalue.h>

// Python's arithmetic, in which a graph works out sizes. Numbers are ints, floats and bools.
namespace xlaunch::detail::exported {

struct NumberFunction {
  std::size_t arity;
  /// Throws c10::Error on an overflow or a division by zero.
  c10::IValue (*call)(c10::ArrayRef<c10::IValue> numbers);
};

/// By the last part of its name, as in "_operator.add", "math.ceil" or "torch.sym_max"; or null.
const NumberFunction* find_number_function(std::string_view name);

double as_double(const c10::IValue& number);
std::int64_t as_integer(const c10::IValue& number);

}  // namespace xlaunch::detail::exported
