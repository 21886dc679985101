#include "runtime/exported/loader.h"

#include <iostream>

#include "runtime/exported/blocks.h"
#include "runtime/exported/graph_reader.h"
#include "runtime/exported/loss_count.h"
#include "runtime/exported/payloads.h"
#include "runtime/exported/precision.h"
#include "runtime/exported/tree_names.h"

namespace xlaunch::detail::exported {
namespace {

/// Reads the program's signature and its graph.
class ProgramReader {
 public:
  ProgramReader(const Archive& archive, const json::Value& graph_module)
      : module_(graph_module), tree_(graph_module), payloads_(archive, archive.model_name()) {}

  void read(const std::vector<std::string>& namespaces) {
    for (const json::Value& spec : list_in(module_, {"signature", "input_specs"})) read_input(spec);
    for (const auto& [index, device] : constant_devices_)
      program.state[index].stays_on_host = device == "cpu" && export_device_ != "cpu";
    const json::Array& specs = list_in(module_, {"signature", "output_specs"});
    for (const json::Value& spec : specs) copy_if_changed(spec);
    const auto outputs = GraphReader(program, problems, export_device_, namespaces)
                             .read(field(module_, {"graph"}), names_);
    if (specs.size() != outputs.size()) throw json::Error("its outputs and their signature differ");
    for (std::size_t index = 0; index < specs.size(); ++index)
      read_output(specs[index], outputs[index]);
    if (program.outputs.size() != tree_.outputs.size())
      throw json::Error("its outputs and their names differ");
  }

  [[nodiscard]] const TreeNames& tree() const { return tree_; }

  Program program;
  Problems problems;
  std::vector<InputRules::Input> inputs;

 private:
  void read_input(const json::Value& spec) {
    const auto [tag, value] = Union(spec);
    if (tag == "parameter") {
      read_state(value, text_in(value, {"parameter_name"}), StateKind::kParameter);
    } else if (tag == "buffer") {
      const bool persists = field(value, {"persistent"}).get<bool>();
      read_state(value, text_in(value, {"buffer_name"}),
                 persists ? StateKind::kBuffer : StateKind::kNonPersistentBuffer);
    } else if (tag == "tensor_constant") {
      read_state(value, text_in(value, {"tensor_constant_name"}), StateKind::kConstant);
    } else if (tag == "constant_input") {
      ++leaves_;
    } else if (tag == "user_input") {
      read_user_input(field(value, {"arg"}));
    } else {
      const std::string name = text_in(value, {"arg", "name"});
      names_[name] = program.new_slot();
      problems.add(tag == "custom_obj" ? "Python objects, which are pickled"
                                       : "inputs of the kind " + quote(tag),
                   quote(name));
    }
  }

  void read_state(const json::Value& spec, const std::string& name, StateKind kind) {
    const Slot slot = names_[text_in(spec, {"arg", "name"})] = program.new_slot();
    by_python_name_[name] = slot;
    problems.attempt(quote(name), [&] {
      const auto [tensor, device] = payloads_.read(name, kind == StateKind::kParameter);
      if (kind == StateKind::kConstant) constant_devices_[program.state.size()] = device;
      if (device != "cpu") export_device_ = device;
      program.state.push_back({name, kind, slot, tensor, tensor.scalar_type()});
    });
  }

  void read_user_input(const json::Value& argument) {
    if (leaves_ >= tree_.inputs.size()) throw json::Error("its inputs and their names differ");
    const std::size_t leaf = leaves_++;
    const auto name = name_in(argument);
    if (!name) return;  // a constant
    const Slot slot = names_[*name] = program.new_slot();
    if (Union(argument).tag != "as_tensor") {
      problems.add("dynamic numbers as inputs; pass tensors", quote(tree_.inputs[leaf]));
      return;
    }
    const json::Value* meta = &field(module_, {"graph", "tensor_values", name->c_str()});
    if (const auto device = text_in(*meta, {"device", "type"}); device != "cpu")
      export_device_ = device;
    program.inputs.push_back(slot);
    inputs.push_back({tree_.inputs[leaf], leaf, meta});
  }

  /// Autograd may save a buffer's old values, which the end of the graph then overwrites.
  void copy_if_changed(const json::Value& output_spec) {
    const auto [tag, value] = Union(output_spec);
    if (tag != "buffer_mutation") return;
    const auto buffer = by_python_name_.find(text_in(value, {"buffer_name"}));
    if (buffer == by_python_name_.end()) return;
    program.nodes.push_back(
        call_operator(program, {}, "aten::clone", "", {Operand::in(buffer->second)}));
    std::ranges::replace(names_ | std::views::values, buffer->second,
                         program.nodes.back().defines().front());
  }

  /// A graph that was made functional returns the new values of what it changes.
  void read_output(const json::Value& spec, const Operand& output) {
    const auto [tag, value] = Union(spec);
    if (tag == "user_output") {
      program.outputs.push_back(output);
      return;
    }
    if (!tag.ends_with("_mutation")) {
      problems.add("outputs of the kind " + quote(tag), "the model");
      return;
    }
    const std::string key = concat(tag.substr(0, tag.rfind('_')), "_name");
    const Names& names = tag == "user_input_mutation" ? names_ : by_python_name_;
    const auto target = names.find(text_in(value, {key.c_str()}));
    if (target == names.end()) throw json::Error("it changes a tensor that it does not have");
    program.nodes.push_back(call_operator(program, {.context = {.has_gradients = false}},
                                          "aten::copy_", "",
                                          {Operand::in(target->second), output}));
  }

  const json::Value& module_;
  TreeNames tree_;
  Payloads payloads_;
  Names names_;
  Names by_python_name_;
  std::size_t leaves_ = 0;
  std::string export_device_ = "cpu";
  std::map<std::size_t, std::string> constant_devices_;
};

/// Given one tensor for two inputs, as in `labels=input_ids`, export reads the later for both.
void find_twins(const Archive& archive, const ProgramReader& reader, InputRules& rules) {
  const Program& program = reader.program;
  std::vector<bool> is_read(program.slots);
  for (const Node& node : program.nodes) {
    if (reads_only_sizes(node)) continue;
    for (const Slot slot : node.reads()) is_read[slot] = true;
  }
  const auto& inputs = reader.inputs;
  for (std::size_t ignored = 0; ignored < inputs.size(); ++ignored) {
    if (is_read[program.inputs[ignored]]) continue;
    for (std::size_t read = inputs.size(); --read > ignored;) {
      if (!is_read[program.inputs[read]] || *inputs[read].meta != *inputs[ignored].meta) continue;
      if (archive.example_storages() < inputs.size()) rules.require_equal(ignored, read);
      break;
    }
  }
}

}  // namespace

std::unique_ptr<Loaded> load(const std::filesystem::path& file, const ExportedOptions& options) {
  const Archive archive(file);
  const json::Value source = archive.read_json(concat("models/", archive.model_name(), ".json"));
  check_schema_version(source);
  const json::Value* graph_module = &field(source, {"graph_module"});
  ProgramReader reader(archive, *graph_module);
  reader.read(options.operator_namespaces);
  InputRules rules(reader.inputs, reader.tree().input_layout, source, reader.problems);
  reader.problems.throw_if_any();
  if (std::ranges::count(list_in(source, {"verifiers"}), "TRAINING") == 0) {
    reader.problems.warn(
        "run_decompositions() has dropped any detach() and no_grad(); "
        "for training, save the export as it first is",
        "the model");
  }
  for (const auto& [what, where] : reader.problems.warnings)
    std::cerr << concat("xlaunch: warning: ", file.string(), ": in ", where, ", ", what, '\n');
  find_twins(archive, reader, rules);

  const auto program = std::make_shared<Program>(std::move(reader.program));
  std::vector<bool> floating;
  floating.reserve(rules.types.size());
  for (const at::ScalarType type : rules.types) floating.push_back(!at::isIntegralType(type, true));
  // Passes add slots, so each gets the program's flow as it then is.
  const auto flow = [&] { return Dataflow(*program, floating); };
  keep_tables_precise(*program, flow());
  follow_types(*program);
  Modes modes = follow_modes(*program, flow());
  add_loss_terms(*program, flow());
  free_after_last_use(*program);
  plan_blocks(*program, flow(), options.recompute);

  std::vector<std::string> module_names;
  for (const json::Value& entry : list_in(*graph_module, {"module_call_graph"}))
    module_names.push_back(text_in(entry, {"fqn"}));
  return std::make_unique<Loaded>(file.string(), program, std::move(rules),
                                  std::make_shared<std::vector<std::string>>(reader.tree().outputs),
                                  std::move(module_names), std::move(modes));
}

}  // namespace xlaunch::detail::exported
