#pragma once

#include <optional>

#include "runtime/device/xla/stablehlo/vhlo.h"

// Operations by element, and the small regions that other operations make of them.
namespace xlaunch::detail::xla {

/// VHLO's name for an operation by element, whose result has this type.
std::string_view elementwise_name(Op op, Type type);

bytecode::ValueId add_compare(Vhlo& vhlo, bytecode::Block& block, Comparison comparison,
                              c10::ArrayRef<bytecode::ValueId> operands, Type compared,
                              DimsRef shape = {});

/// Makes one element of two. With no combiner, that is the second.
bytecode::Block combiner_region(Vhlo& vhlo, std::optional<Op> combiner, Type type);

/// Says whether one key comes before another, given both and their int64 positions.
bytecode::Block comparator_region(Vhlo& vhlo, Type key, bool is_descending);

}  // namespace xlaunch::detail::xla
