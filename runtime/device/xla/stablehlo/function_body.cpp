#include "runtime/device/xla/stablehlo/function_body.h"

#include <stdexcept>

#include "runtime/device/xla/stablehlo/collectives.h"
#include "runtime/device/xla/stablehlo/elements.h"

namespace xlaunch::detail::xla {
namespace {

class Translator {
 public:
  Translator(Vhlo& vhlo, const Program& program, c10::ArrayRef<TypeId> parameters)
      : vhlo_(vhlo), program_(program), block_(vhlo.file(), parameters) {}

  Block translate() && {
    std::uint32_t parameter = 0;
    for (const Node* buffer : program_.buffers) values_[buffer] = {parameter++};
    for (const auto& list : program_.numbers) unpack({parameter++}, list);
    for (const Node* node : program_.nodes) values_.emplace(node, operation(*node));
    std::vector<ValueId> outputs;
    outputs.reserve(program_.outputs.size());
    for (const Node* output : program_.outputs) outputs.push_back(value_of(*output));
    block_.add("return_v1", outputs, {});
    return std::move(block_);
  }

 private:
  using Operands = c10::SmallVector<ValueId, 4>;

  TypeId type_of(const Node& node) { return vhlo_.tensor(node.type, node.shape); }
  AttributeId list(const Node& node, std::size_t index) {
    return vhlo_.integers(node.attribute(index));
  }
  AttributeId integer(const Node& node, std::size_t index, std::size_t position = 0) {
    return vhlo_.integer(node.attribute(index)[position]);
  }

  void unpack(ValueId vector, const std::vector<Node*>& numbers) {
    for (std::int64_t index = 0; const Node* number : numbers) {
      const ValueId element = add_element(vhlo_, block_, vector, number->type, index++);
      values_[number] = add_splat(vhlo_, block_, element, number->type, number->shape);
    }
  }

  ValueId value_of(const Node& node) {
    if (const auto known = values_.find(&node); known != values_.end()) return known->second;
    if (node.op != Op::kConstant) {
      throw std::logic_error("an XLA program uses a value before it has it");
    }
    return values_[&node] = add_constant(vhlo_, block_, node.type, node.bits, node.shape);
  }

  Operands inputs_of(const Node& node) {
    Operands operands;
    for (const Value& input : node.inputs) operands.push_back(value_of(*input));
    return operands;
  }

  /// The node as one operation, of its own inputs.
  ValueId add(std::string_view name, const Node& node, c10::ArrayRef<Property> properties = {},
              const Block* region = nullptr) {
    const Operands operands = inputs_of(node);
    return block_.add(name, operands, type_of(node), properties, region);
  }

  ValueId operation(const Node& node) {
    switch (node.op) {
      case Op::kIota:
        return add("iota_v1", node, {{"iota_dimension", integer(node, 0)}});
      case Op::kBitcastConvert:
        return add("bitcast_convert_v1", node);
      case Op::kReshape:
        return add("reshape_v1", node);
      case Op::kTranspose:
        return add("transpose_v1", node, {{"permutation", list(node, 0)}});
      case Op::kBroadcast:
        return add("broadcast_in_dim_v1", node, {{"broadcast_dimensions", list(node, 0)}});
      case Op::kSlice:
        return add("slice_v1", node,
                   {{"start_indices", list(node, 0)},
                    {"limit_indices", list(node, 1)},
                    {"strides", list(node, 2)}});
      case Op::kUpdateSlice:
        return update_slice(node);
      case Op::kPad:
        return add("pad_v1", node,
                   {{"edge_padding_low", list(node, 0)},
                    {"edge_padding_high", list(node, 1)},
                    {"interior_padding", list(node, 2)}});
      case Op::kConcatenate:
        return add("concatenate_v1", node, {{"dimension", integer(node, 0)}});
      case Op::kReverse:
        return add("reverse_v1", node, {{"dimensions", list(node, 0)}});
      case Op::kReduce:
        return reduce(node);
      case Op::kReduceWindow:
        return reduce_window(node);
      case Op::kDot:
        return dot(node);
      case Op::kConvolution:
        return convolution(node);
      case Op::kGather:
        return gather(node);
      case Op::kScatter:
        return scatter(node);
      case Op::kArgsort:
        return argsort(node);
      case Op::kRandomBits:
        return random_bits(node);
      case Op::kAllReduce:
      case Op::kReduceScatter:
      case Op::kAllGather:
        return collective(node);
      default:
        return elementwise(node);
    }
  }

  ValueId elementwise(const Node& node) {
    Operands operands;
    for (const Value& input : node.inputs) {
      const ValueId value = value_of(*input);
      operands.push_back(
          input->shape.empty() ? add_splat(vhlo_, block_, value, input->type, node.shape) : value);
    }
    if (node.op == Op::kCompare) {
      return add_compare(vhlo_, block_, static_cast<Comparison>(node.attribute(0)[0]), operands,
                         node.inputs[0]->type, node.shape);
    }
    return block_.add(elementwise_name(node.op, node.type), operands, type_of(node));
  }

  ValueId update_slice(const Node& node) {
    Operands operands = inputs_of(node);
    for (const std::int64_t start : node.attribute(0)) {
      operands.push_back(
          add_constant(vhlo_, block_, Type::Long, static_cast<std::uint64_t>(start)));
    }
    return block_.add("dynamic_update_slice_v1", operands, type_of(node));
  }

  Block combiner_of(const Node& node) {
    std::optional<Op> combiner;
    if (!node.attribute(0).empty()) combiner = static_cast<Op>(node.attribute(0)[0]);
    return combiner_region(vhlo_, combiner, node.type);
  }

  AttributeId padding(DimsRef low, DimsRef high) {
    Dims pairs;
    for (std::size_t i = 0; i < low.size(); ++i) pairs.append({low[i], high[i]});
    return vhlo_.integers(pairs, {std::ssize(low), 2});
  }

  AttributeId precisions(const Node& node) {
    const AttributeId precision = vhlo_.precision(node.inputs[0]->type);
    return vhlo_.array({precision, precision});
  }

  ValueId reduce(const Node& node) {
    const Block region = combiner_of(node);
    return add("reduce_v1", node, {{"dimensions", list(node, 1)}}, &region);
  }

  ValueId reduce_window(const Node& node) {
    const Block region = combiner_of(node);
    return add("reduce_window_v1", node,
               {{"window_dimensions", list(node, 1)},
                {"window_strides", list(node, 2)},
                {"padding", padding(node.attribute(3), node.attribute(4))},
                {"window_dilations", list(node, 5)},
                {"base_dilations", vhlo_.integers(Dims(node.shape.size(), 1))}},
               &region);
  }

  ValueId dot(const Node& node) {
    return add("dot_general_v1", node,
               {{"lhs_batching_dimensions", list(node, 0)},
                {"rhs_batching_dimensions", list(node, 1)},
                {"lhs_contracting_dimensions", list(node, 2)},
                {"rhs_contracting_dimensions", list(node, 3)},
                {"precision_config", precisions(node)}});
  }

  ValueId convolution(const Node& node) {
    const auto spatial = [&](std::size_t i) { return vhlo_.integers(node.attribute(i).slice(2)); };
    return add("convolution_v1", node,
               {{"window_strides", list(node, 0)},
                {"padding", padding(node.attribute(1), node.attribute(2))},
                {"lhs_dilation", list(node, 3)},
                {"rhs_dilation", list(node, 4)},
                {"feature_group_count", integer(node, 5, 0)},
                {"batch_group_count", integer(node, 5, 1)},
                {"input_batch_dimension", integer(node, 6, 0)},
                {"input_feature_dimension", integer(node, 6, 1)},
                {"input_spatial_dimensions", spatial(6)},
                {"kernel_output_feature_dimension", integer(node, 7, 0)},
                {"kernel_input_feature_dimension", integer(node, 7, 1)},
                {"kernel_spatial_dimensions", spatial(7)},
                {"output_batch_dimension", integer(node, 8, 0)},
                {"output_feature_dimension", integer(node, 8, 1)},
                {"output_spatial_dimensions", spatial(8)},
                {"window_reversal", vhlo_.all_false(node.rank() - 2)},
                {"precision_config", precisions(node)}});
  }

  ValueId gather(const Node& node) {
    return add("gather_v1", node,
               {{"offset_dims", list(node, 0)},
                {"collapsed_slice_dims", list(node, 1)},
                {"start_index_map", list(node, 2)},
                {"slice_sizes", list(node, 3)},
                {"index_vector_dim", vhlo_.integer(node.inputs[1]->rank() - 1)},
                {"indices_are_sorted", vhlo_.boolean(false)}});
  }

  ValueId scatter(const Node& node) {
    const Block region = combiner_of(node);
    return add("scatter_v1", node,
               {{"update_window_dims", list(node, 1)},
                {"inserted_window_dims", list(node, 2)},
                {"scatter_dims_to_operand_dims", list(node, 3)},
                {"index_vector_dim", vhlo_.integer(node.inputs[1]->rank() - 1)},
                {"indices_are_sorted", vhlo_.boolean(false)},
                {"unique_indices", vhlo_.boolean(false)}},
               &region);
  }

  ValueId argsort(const Node& node) {
    const Node& keys = *node.inputs[0];
    const Block region = comparator_region(vhlo_, keys.type, node.attribute(1)[0] != 0);
    const auto result = type_of(node);
    const AttributeId dimension = integer(node, 0);
    const ValueId positions = block_.add("iota_v1", {}, result, {{"iota_dimension", dimension}});
    const ValueId operand = value_of(keys);
    const auto key_type = type_of(keys);
    const ValueId sorted =
        block_.add("sort_v1", {operand, positions}, {key_type, result},
                   {{"dimension", dimension}, {"is_stable", vhlo_.boolean(true)}}, &region);
    return {sorted.index + 1};
  }

  ValueId random_bits(const Node& node) {
    const ValueId state = value_of(*node.inputs[0]);
    const AttributeId algorithm = vhlo_.three_fry();
    const ValueId next_state =
        block_.add("rng_bit_generator_v1", state, {type_of(*node.inputs[0]), type_of(node)},
                   {{"rng_algorithm", algorithm}});
    return {next_state.index + 1};
  }

  ValueId collective(const Node& node) {
    // An empty one has nothing to send, and could not be kept in its place.
    if (node.elements() == 0) return add_constant(vhlo_, block_, node.type, 0, node.shape);
    const Node* previous = &node;
    do {
      previous = previous->inputs.size() > 1 ? previous->inputs[1].get() : nullptr;
    } while (previous && previous->elements() == 0);

    const ValueId operand = value_of(*node.inputs[0]);
    std::optional<PreviousCollective> after;
    if (previous) after = {value_of(*previous), previous->type};
    return add_collective(vhlo_, block_, node, operand, after, program_.replicas);
  }

  Vhlo& vhlo_;
  const Program& program_;
  Block block_;
  std::unordered_map<const Node*, ValueId> values_;
};

}  // namespace

Block function_body(Vhlo& vhlo, const Program& program, c10::ArrayRef<TypeId> parameters) {
  return Translator(vhlo, program, parameters).translate();
}

}  // namespace xlaunch::detail::xla
