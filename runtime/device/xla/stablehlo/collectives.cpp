#include "runtime/device/xla/stablehlo/collectives.h"

#include <numeric>

#include "runtime/device/xla/stablehlo/elements.h"

namespace xlaunch::detail::xla {
namespace {

// Replicas meet by this id, wherever the collective is in each one's program. JAX, too, gives all
// collectives the same.
constexpr std::int64_t kChannel = 1;

/// The operand, but not so that XLA can tell without the replica's id and the previous result.
///
/// XLA assumes that all replicas run one program. It therefore reorders and combines collectives
/// that do not depend on each other, and may drop one whose operand seems the same everywhere. An
/// optimization_barrier does not help: the CPU plugin removes it first.
ValueId add_dependent(Vhlo& vhlo, Block& block, const Node& input, ValueId operand,
                      std::optional<PreviousCollective> previous, std::int64_t replicas) {
  const TypeId integer = vhlo.tensor(Type::UInt32);
  ValueId sum = block.add("replica_id_v1", {}, integer);
  if (previous) {
    const ValueId first = add_element(vhlo, block, previous->value, previous->type, 0);
    const ValueId is_nonzero = block.add("convert_v1", first, vhlo.tensor(Type::Bool));
    const ValueId zero_or_one = block.add("convert_v1", is_nonzero, integer);
    sum = block.add("add_v1", {sum, zero_or_one}, integer);
  }
  const ValueId most =
      add_constant(vhlo, block, Type::UInt32, static_cast<std::uint64_t>(replicas));
  const ValueId always = add_compare(vhlo, block, Comparison::kLe, {sum, most}, Type::UInt32);
  // Not a constant, which the operand might equal, as a gradient of zeros does.
  const ValueId other = block.add("convert_v1", sum, vhlo.tensor(input.type));
  const ValueId unused = add_splat(vhlo, block, other, input.type, input.shape);
  return block.add("select_v1", {always, operand, unused}, vhlo.tensor(input.type, input.shape));
}

}  // namespace

ValueId add_collective(Vhlo& vhlo, Block& block, const Node& node, ValueId operand,
                       std::optional<PreviousCollective> previous, std::int64_t replicas) {
  operand = add_dependent(vhlo, block, *node.inputs[0], operand, previous, replicas);

  Dims everyone(static_cast<std::size_t>(replicas));
  std::iota(everyone.begin(), everyone.end(), 0);
  std::vector<Property> properties{{"replica_groups", vhlo.integers(everyone, {1, replicas})},
                                   {"channel_id", vhlo.integer(kChannel)},
                                   {"use_global_device_ids", vhlo.boolean(true)}};
  const TypeId result = vhlo.tensor(node.type, node.shape);
  if (node.op == Op::kAllGather) {
    properties.push_back({"all_gather_dim", vhlo.integer(0)});
    return block.add("all_gather_v1", operand, result, properties);
  }
  const bool scatters = node.op == Op::kReduceScatter;
  if (scatters) properties.push_back({"scatter_dimension", vhlo.integer(0)});
  const Block region = combiner_region(vhlo, static_cast<Op>(node.attribute(0)[0]), node.type);
  return block.add(scatters ? "reduce_scatter_v1" : "all_reduce_v1", operand, result, properties,
                   &region);
}

}  // namespace xlaunch::detail::xla
