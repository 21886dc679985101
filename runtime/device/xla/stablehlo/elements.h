#pragma once

#include <optional>

#include "runtime/device/xla/stablehlo/vhlo.h"

// Operations on single elements, and the small regions that are made of them.
namespace xlaunch::detail::xla {

/// VHLO's name for an operation by element, whose result has this type.
std::string_view elementwise_name(Op op, Type type);

/// A scalar in every element.
ValueId add_splat(Vhlo& vhlo, Block& block, ValueId scalar, Type type, DimsRef shape);
ValueId add_constant(Vhlo& vhlo, Block& block, Type type, std::uint64_t bits, DimsRef shape = {});
/// As a scalar.
ValueId add_element(Vhlo& vhlo, Block& block, ValueId vector, Type type, std::int64_t index);
ValueId add_compare(Vhlo& vhlo, Block& block, Comparison comparison,
                    c10::ArrayRef<ValueId> operands, Type compared, DimsRef shape = {});

/// Makes one element of two. With no combiner, that is the second.
Block combiner_region(Vhlo& vhlo, std::optional<Op> combiner, Type type);

/// Says whether one key comes before another, given both and their int64 positions.
Block comparator_region(Vhlo& vhlo, Type key, bool is_descending);

}  // namespace xlaunch::detail::xla
