#include "runtime/device/xla/stablehlo/serialize.h"

#include "runtime/device/xla/stablehlo/function_body.h"

namespace xlaunch::detail::xla {
namespace {

std::vector<TypeId> tensor_types(Vhlo& vhlo, const std::vector<Node*>& nodes) {
  std::vector<TypeId> types;
  types.reserve(nodes.size());
  for (const Node* node : nodes) types.push_back(vhlo.tensor(node->type, node->shape));
  return types;
}

AttributeId parameter_attributes(Vhlo& vhlo, const Program& program) {
  std::vector attributes(program.buffers.size() + program.numbers.size(), vhlo.dictionary({}));
  for (std::size_t i = 0; i < program.donations.size(); ++i) {
    if (const std::int64_t output = program.donations[i]; output >= 0) {
      attributes.at(i) = vhlo.dictionary({{"tf.aliasing_output", vhlo.integer(output, Type::Int)}});
    }
  }
  return vhlo.array(attributes);
}

/// Readers take the version from here.
std::string producer_name() {
  const auto [major, minor, patch] = kStablehloVersion;
  return "StableHLO_v" + std::to_string(major) + '.' + std::to_string(minor) + '.' +
         std::to_string(patch);
}

}  // namespace

std::string serialize(const Program& program) {
  Vhlo vhlo;
  auto parameters = tensor_types(vhlo, program.buffers);
  for (const auto& list : program.numbers) {
    parameters.push_back(vhlo.tensor(list.at(0)->type, std::ssize(list)));
  }
  const Block body = function_body(vhlo, program, parameters);
  const auto results = tensor_types(vhlo, program.outputs);

  Block module(vhlo.file(), {});
  module.add("func_v1", {}, {},
             {{"sym_name", vhlo.string("main")},
              {"sym_visibility", vhlo.string("public")},
              {"function_type", vhlo.function_type(parameters, results)},
              {"arg_attrs", parameter_attributes(vhlo, program)},
              {"res_attrs", vhlo.array({})}},
             &body);
  return vhlo.file().finish(producer_name(), module);
}

}  // namespace xlaunch::detail::xla
