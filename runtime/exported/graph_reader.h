#pragma once

#include "runtime/exported/operands.h"
#include "runtime/exported/problems.h"

namespace xlaunch::detail::exported {

/// Appends a graph's nodes to a program, with their operators resolved.
class GraphReader {
 public:
  GraphReader(Program& program, Problems& problems, std::string export_device,
              const std::vector<std::string>& namespaces)
      : program_(program),
        problems_(problems),
        export_device_(std::move(export_device)),
        namespaces_(namespaces) {}

  /// Takes the slots of the graph's inputs, and returns its outputs.
  std::vector<Operand> read(const json::Value& graph, Names names, const Context& context = {});

 private:
  void read_node(const json::Value& source, Node node, Names& names);
  void read_operator(const json::Value& source, Node node, Names& names);
  std::vector<Operand> read_higher_order(const std::string& name, const json::Array& arguments,
                                         const Node& node, const Names& names);
  std::vector<Operand> read_cond(const json::Array& arguments, const Node& node,
                                 const OperandReader& operands);
  std::vector<Operand> read_subgraph(const json::Value& argument,
                                     const std::vector<Operand>& inputs, const Node& node);
  Result define(const json::Value& output, Names& names);
  const ModuleCall* call_of(const json::Value& source);
  /// Returns the slot of its result.
  Slot append(Node node);
  Slot slot_for(const Operand& operand, const Node& beside);

  Program& program_;
  Problems& problems_;
  std::string export_device_;
  const std::vector<std::string>& namespaces_;
};

}  // namespace xlaunch::detail::exported
