#include "runtime/exported/graph_reader.h"

#include "runtime/exported/operators.h"

namespace xlaunch::detail::exported {
namespace {

constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";
constexpr std::size_t kMaxCallDepth = 100;

const NumberFunction kIdentity{1, [](c10::ArrayRef<c10::IValue> values) { return values[0]; }};
const NumberFunction kTruth{1, [](c10::ArrayRef<c10::IValue> values) {
                              return c10::IValue(values[0].isTensor()
                                                     ? values[0].toTensor().is_nonzero()
                                                     : as_integer(values[0]) != 0);
                            }};

/// An entry of `nn_module_stack` is "key,name,class". A slice of a list has commas in brackets.
ModuleCall parse_module_call(std::string_view entry) {
  std::vector<std::string> fields(1);
  int brackets = 0;
  for (const char letter : entry) {
    brackets += static_cast<int>(letter == '(') - static_cast<int>(letter == ')');
    if (letter == ',' && brackets == 0) {
      fields.emplace_back();
    } else {
      fields.back() += letter;
    }
  }
  fields.resize(3);
  return {fields[1], fields[2]};
}

/// Only its stack trace tells: a frame calls `apply`, and another follows.
bool is_in_autograd_function(const json::Value& source) {
  if (!field(source, {"metadata"}).contains("stack_trace")) return false;
  const std::string trace = text_in(source, {"metadata", "stack_trace"});
  return trace.find("File \"", trace.find(".apply(")) != std::string::npos;
}

/// Export names such sizes u0, u1 and so on.
bool is_sized_by_data(const json::Value& tensor) {
  return std::ranges::any_of(list_in(tensor, {"sizes"}), [](const json::Value& size) {
    return size.contains("as_expr") &&
           text_in(size, {"as_expr", "expr_str"}).find("Symbol('u") != std::string::npos;
  });
}

json::Array arguments_of(const json::Value& source) {
  json::Array arguments;
  for (const json::Value& input : list_in(source, {"inputs"}))
    arguments.push_back(field(input, {"arg"}));
  return arguments;
}

/// The names that a list of arguments gives, with those of each list in its place.
std::vector<std::optional<std::string>> flat_names(const json::Array& arguments) {
  std::vector<std::optional<std::string>> names;
  for (const json::Value& argument : arguments) {
    for (const json::Value& item : items_in(argument).value_or(json::Array{argument}))
      names.push_back(name_in(item));
  }
  return names;
}

void require_count(std::size_t count, std::size_t wanted, const std::string& what) {
  if (count != wanted) throw json::Error(concat(what, " has ", count, " values, not ", wanted));
}

/// The argument that an in-place operator returns.
std::optional<Slot> changed_and_returned(const Node& node, const c10::FunctionSchema& schema) {
  if (schema.returns().size() != 1 || node.operands.empty()) return std::nullopt;
  const c10::AliasInfo* given = schema.arguments().front().alias_info();
  const c10::AliasInfo* returned = schema.returns().front().alias_info();
  if (given == nullptr || returned == nullptr || !given->isWrite()) return std::nullopt;
  return node.operands.front().slot;
}

}  // namespace

std::vector<Operand> GraphReader::read(const json::Value& graph, Names names,
                                       const Context& context) {
  for (const json::Value& source : list_in(graph, {"nodes"})) {
    const Node node{.context = context, .call = call_of(source)};
    if (is_in_autograd_function(source)) {
      problems_.warn(
          "export has dropped the backward() of a torch.autograd.Function, so gradients "
          "are right only if that is the derivative of its forward()",
          describe_module(node.call));
    }
    if (problems_.attempt(describe_module(node.call), [&] { read_node(source, node, names); }))
      continue;
    for (const json::Value& output : list_in(source, {"outputs"})) define(output, names);
  }
  for (const auto& tensor : field(graph, {"tensor_values"}).items()) {
    const auto named = names.find(tensor.key());
    if (named != names.end() && is_sized_by_data(tensor.value()))
      program_.sized_by_data.insert(named->second);
  }
  return OperandReader(names, export_device_).read_flat(list_in(graph, {"outputs"}));
}

void GraphReader::read_node(const json::Value& source, Node node, Names& names) {
  const std::string target = text_in(source, {"target"});
  const json::Array& outputs = list_in(source, {"outputs"});
  if (target.starts_with(kHigherOrder)) {
    const auto results =
        read_higher_order(target.substr(kHigherOrder.size()), arguments_of(source), node, names);
    auto output_names = flat_names(outputs);
    if (results.empty() && output_names.size() == 1 && !output_names.front()) return;
    require_count(results.size(), output_names.size(), quote(target));
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (const auto& name = output_names[index]) names[*name] = slot_for(results[index], node);
    }
    return;
  }
  node.function = find_number_function(target);
  if (node.function == nullptr) {
    read_operator(source, std::move(node), names);
    return;
  }
  node.operands = OperandReader(names, export_device_).read_flat(arguments_of(source));
  require_count(node.operands.size(), node.function->arity, quote(target));
  require_count(outputs.size(), 1, quote(target));
  node.results = {define(outputs.front(), names)};
  program_.nodes.push_back(std::move(node));
}

void GraphReader::read_operator(const json::Value& source, Node node, Names& names) {
  node.op = find_operator(text_in(source, {"target"}), namespaces_);
  if (!node.op) return;
  const c10::FunctionSchema& schema = node.op->schema();
  node.operands =
      OperandReader(names, export_device_).read_call(schema, list_in(source, {"inputs"}));
  // Export drops a contiguous() that had nothing to do, but other kernels give other strides.
  if (schema.operator_name() == c10::OperatorName("aten::view", ""))
    node.op = find_operator("torch.ops.aten.reshape.default", {});
  // Python's default device was the export's.
  Operand* device = node.argument("device");
  if (device != nullptr && device->constant.isNone() && node.argument("self") == nullptr &&
      export_device_ == "cpu")
    *device = Operand::in(kDeviceSlot);

  const json::Array& outputs = list_in(source, {"outputs"});
  require_count(outputs.size(), schema.returns().size(), schema.name());
  const auto changed = changed_and_returned(node, schema);
  if (const auto name = changed ? name_in(outputs.front()) : std::nullopt; name && changed) {
    names[*name] = *changed;  // so the graph holds together if a mode skips this node
    node.results.emplace_back();
  } else {
    for (const json::Value& output : outputs) node.results.push_back(define(output, names));
  }
  program_.nodes.push_back(std::move(node));
}

std::vector<Operand> GraphReader::read_higher_order(const std::string& name,
                                                    const json::Array& arguments, const Node& node,
                                                    const Names& names) {
  const OperandReader operands(names, export_device_);
  if (name == "cond") return read_cond(arguments, node, operands);
  Node inner = node;
  std::size_t settings = 0;
  if (name == "wrap_with_set_grad_enabled" && arguments.size() > 1) {
    settings = 1;
    inner.context.has_gradients = field(arguments[0], {"as_bool"}).get<bool>();
  } else if (name == "wrap_with_autocast" && arguments.size() > 4) {
    settings = 4;
    // In Python too, one for another type of device does nothing. Code that is meant for GPUs
    // turns it off for "cuda" alone, though, and needs the precision on any device.
    const bool is_on = field(arguments[2], {"as_bool"}).get<bool>();
    if (!is_on) {
      inner.context.autocast = AutocastState();
    } else if (text_in(arguments[0], {"as_string"}) == export_device_) {
      inner.context.autocast = {.is_on = true,
                                .type = read_scalar_type(field(arguments[1], {"as_scalar_type"}))};
    }
  } else {
    throw Unsupported("the higher-order operator " + quote(name));
  }
  return read_subgraph(arguments[settings],
                       operands.read_flat(c10::ArrayRef(arguments).slice(settings + 1)), inner);
}

std::vector<Operand> GraphReader::read_cond(const json::Array& arguments, const Node& node,
                                            const OperandReader& operands) {
  require_count(arguments.size(), 4, "cond");
  const auto inputs = operands.read_flat(c10::ArrayRef(arguments).slice(3));
  const Slot holds = append(call_function(program_, node, &kTruth, {operands.read(arguments[0])}));
  const Slot fails =
      append(call_function(program_, node, find_number_function("not"), {Operand::in(holds)}));
  Node branch = node;
  branch.context.condition = holds;
  auto results = read_subgraph(arguments[1], inputs, branch);
  branch.context.condition = fails;
  const auto others = read_subgraph(arguments[2], inputs, branch);
  require_count(others.size(), results.size(), "a branch of cond");
  for (std::size_t index = 0; index < results.size(); ++index) {
    results[index] =
        Operand::in(append(call_function(program_, node, find_number_function("ite"),
                                         {Operand::in(holds), results[index], others[index]})));
  }
  return results;
}

std::vector<Operand> GraphReader::read_subgraph(const json::Value& argument,
                                                const std::vector<Operand>& inputs,
                                                const Node& node) {
  const json::Value* graph = &field(argument, {"as_graph", "graph"});
  const auto input_names = flat_names(list_in(*graph, {"inputs"}));
  require_count(inputs.size(), input_names.size(), "the call of a subgraph");
  Names names;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (const auto& name = input_names[index]) names[*name] = slot_for(inputs[index], node);
  }
  return read(*graph, std::move(names), node.context);
}

Result GraphReader::define(const json::Value& output, Names& names) {
  Result result;
  const bool is_list = items_in(output).has_value();
  for (const auto& name : flat_names({output})) {
    const Slot slot = program_.new_slot();
    if (name) names[*name] = slot;
    if (is_list) {
      result.items.push_back(slot);
    } else {
      result.slot = slot;
    }
  }
  return result;
}

const ModuleCall* GraphReader::call_of(const json::Value& source) {
  const json::Value* metadata = &field(source, {"metadata"});
  if (!metadata->contains("nn_module_stack")) return nullptr;
  const auto entries = split(text_in(*metadata, {"nn_module_stack"}), ';');
  if (entries.size() > kMaxCallDepth)
    throw json::Error(concat("its modules are nested over ", kMaxCallDepth, " deep"));
  const ModuleCall* call = nullptr;
  std::string stack;
  for (const std::string& entry : entries) {
    if (entry.starts_with("_empty_nn_module_stack")) break;  // a node that export has added
    const auto [known, is_new] = program_.calls.try_emplace(stack += entry);
    if (is_new) {
      known->second = parse_module_call(entry);
      known->second.caller = call;
    }
    call = &known->second;
  }
  return call;
}

Slot GraphReader::append(Node node) {
  return program_.nodes.emplace_back(std::move(node)).defines().front();
}

Slot GraphReader::slot_for(const Operand& operand, const Node& beside) {
  return operand.slot ? *operand.slot
                      : append(call_function(program_, beside, &kIdentity, {operand}));
}

}  // namespace xlaunch::detail::exported
