#include "runtime/device/xla/execution/recompile_check.h"

#include <c10/util/hash.h>

#include <algorithm>

#include "lib/base/text.h"

namespace xlaunch::detail::xla {
namespace {

// Training, evaluation and their short last batches stay well under these.
constexpr std::int64_t kMostWithSameOperations = 5;
constexpr std::int64_t kMostPrograms = 64;

std::string describe_change(const std::vector<Dims>& before, const std::vector<Dims>& now) {
  const auto [old_shape, new_shape] = std::ranges::mismatch(before, now);
  if (old_shape == before.end() || new_shape == now.end()) {
    return "its operators, or a position such as a slice's start, keep changing; make the same "
           "calls each time, and index with tensors";
  }
  return concat("a shape keeps changing, last from ", DimsRef(*old_shape), " to ",
                DimsRef(*new_shape), "; pad the inputs to one size, or to a few");
}

}  // namespace

std::optional<std::string> RecompileCheck::note(const Program& program) {
  std::size_t operations = 0;
  std::vector<Dims> shapes;
  shapes.reserve(program.buffers.size() + program.nodes.size());
  for (const Node* buffer : program.buffers) shapes.push_back(buffer->shape);
  for (const Node* node : program.nodes) {
    // A size of 1 leaves these out.
    if (node->op == Op::kReshape || node->op == Op::kBroadcast || node->op == Op::kTranspose)
      continue;
    operations = c10::hash_combine(operations, static_cast<std::size_t>(node->op));
    shapes.push_back(node->shape);
  }
  std::optional<std::string> warning;
  for (const auto& [family, most] :
       {std::pair(&by_operations_[operations], kMostWithSameOperations),
        std::pair(&all_, kMostPrograms)}) {
    if (++family->programs > most && !warning) {
      warning = concat("this loop has needed ", family->programs, " XLA programs, as ",
                       describe_change(family->shapes, shapes));
    }
    family->shapes = shapes;
  }
  return warning;
}

}  // namespace xlaunch::detail::xla
