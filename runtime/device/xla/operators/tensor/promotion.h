// libtorch's rules for the type and the strides of a result by element.
#pragma once

#include "runtime/device/xla/operators/lowering.h"

namespace xlaunch::detail::xla {

/// The types that an operator takes, and the one that it computes in.
enum class Domain : std::uint8_t {
  kExact,       // any, as it is
  kArithmetic,  // any; 16-bit floats in fp32, and booleans as bytes
  kNumeric,     // likewise, but no booleans
  kReal,        // any; integers give the default floating type
  kFloating,
  kBitwise,  // integers and booleans
};

/// A call's arguments in the type that it computes in.
struct Operands {
  Value operator[](std::size_t index) const { return call.value(index, type); }

  const Call& call;  // NOLINT(*-ref-data-members): it lives for one call
  Type type;
};

/// The type of the result follows from the arguments in [first, last], unless that is boolean.
Lowering by_element(Domain domain, std::size_t first, std::size_t last,
                    std::function<Value(const Operands&)> formula);

}  // namespace xlaunch::detail::xla
