#pragma once

#include <optional>

#include "runtime/device/xla/stablehlo/vhlo.h"

namespace xlaunch::detail::xla {

/// Its result, which is not empty.
struct PreviousCollective {
  ValueId value;
  Type type;
};

/// A collective that meets those of the other replicas, even if their programs differ from this
/// one.
ValueId add_collective(Vhlo& vhlo, Block& block, const Node& node, ValueId operand,
                       std::optional<PreviousCollective> previous, std::int64_t replicas);

}  // namespace xlaunch::detail::xla
