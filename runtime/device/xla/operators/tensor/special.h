// Functions by element that StableHLO lacks, or defines otherwise than libtorch.
#pragma once

#include "runtime/device/xla/graph/builder.h"

namespace xlaunch::detail::xla {

/// Of fp32 or fp64, to a few units in fp32's last place.
Value erf(const Value& x);
/// Exact at the powers of the base.
Value logarithm(const Value& x, double base);
Value power(const Value& base, const Value& exponent);
Value truncate(const Value& x);

// An integer divisor of 0 is an error.
Value truncated_quotient(const Value& a, const Value& b);
Value truncated_remainder(const Value& a, const Value& b);
Value floored_quotient(const Value& a, const Value& b);
Value floored_remainder(const Value& a, const Value& b);

}  // namespace xlaunch::detail::xla
