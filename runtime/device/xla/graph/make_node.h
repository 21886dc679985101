#pragma once

#include "runtime/device/xla/graph/trace.h"

namespace xlaunch::detail::xla {

/// For the builder. An array with no elements is not computed.
inline Value make_node(Op op, Type type, DimsRef shape, c10::ArrayRef<const Value*> inputs,
                       std::initializer_list<DimsRef> attributes = {}) {
  Value node = c10::make_intrusive<Node>(op, type, shape);
  if (node->elements() == 0) {
    node->op = Op::kConstant;
    return node;
  }
  for (const Value* input : inputs) node->inputs.push_back(*input);
  for (const DimsRef list : attributes) {
    node->attributes.push_back(std::ssize(list));
    node->attributes.append(list.begin(), list.end());
  }
  Trace::current().add(node);
  return node;
}

/// The same constant or number in another shape.
inline Value respread(const Value& splat, DimsRef shape) {
  Value node = c10::make_intrusive<Node>(splat->op, splat->type, shape);
  node->bits = splat->bits;
  return node;
}

}  // namespace xlaunch::detail::xla
