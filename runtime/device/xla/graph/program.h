#pragma once

#include <vector>

#include "runtime/device/xla/graph/node.h"

namespace xlaunch::detail::xla {

/// What one launch computes. Its parameters are `buffers`, and then a vector for each of `numbers`.
struct Program {
  std::vector<Node*> buffers;
  /// The kNumber nodes, in lists of one type.
  std::vector<std::vector<Node*>> numbers;
  /// Each after its inputs. kConstant nodes are in no list.
  std::vector<Node*> nodes;
  std::vector<Node*> outputs;
  /// For each of `buffers`, the output that may be given its memory, or -1.
  std::vector<std::int64_t> donations;
  /// More than 1 only if there are collectives.
  std::int64_t replicas = 1;
  /// Equal for programs that differ only in the values of their parameters, and in `donations`.
  std::vector<std::int64_t> key;
};

}  // namespace xlaunch::detail::xla
