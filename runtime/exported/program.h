#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <set>

#include "runtime/exported/numbers.h"
#include "runtime/precision/autocast.h"

// An exported graph as a flat list of calls, with its subgraphs inlined.
namespace xlaunch::detail::exported {

/// The index of a value in a run.
using Slot = std::size_t;
constexpr Slot kDeviceSlot = 0;
using Values = std::vector<c10::IValue>;

/// A constant, the value in a slot, or a list of operands.
struct Operand {
  enum class Conversion : std::uint8_t { kNone, kToTensor, kToFloat, kToInteger };

  static Operand of(c10::IValue value) { return {.constant = std::move(value)}; }
  static Operand in(Slot place) { return {.slot = place}; }
  [[nodiscard]] c10::IValue evaluate(const Values& values) const;
  [[nodiscard]] std::vector<Slot> slots() const;

  c10::IValue constant;
  std::optional<Slot> slot;
  c10::TypePtr item_type;  // only for a list
  std::vector<Operand> items;
  Conversion conversion = Conversion::kNone;  // of a number
};

/// Where a returned value goes, or the items of a returned list.
struct Result {
  std::optional<Slot> slot;
  std::vector<Slot> items;
};

/// One call of a Python module, within the calls that led to it.
struct ModuleCall {
  std::string name;
  std::string python_class;
  const ModuleCall* caller = nullptr;
};

/// What the subgraphs around a node impose on it.
struct Context {
  std::optional<bool> has_gradients;
  std::optional<AutocastState> autocast;  // with the rank's device in place of its own
  /// The node is skipped unless this holds true.
  std::optional<Slot> condition;
};

struct Node {
  /// Null unless it calls an operator that has such an argument.
  [[nodiscard]] Operand* argument(std::string_view name);
  [[nodiscard]] const Operand* argument(std::string_view name) const;
  /// As "aten::add", or empty if it calls no operator.
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] bool is(std::string_view operator_name) const { return name() == operator_name; }
  [[nodiscard]] std::vector<Slot> reads() const;
  [[nodiscard]] std::vector<Slot> defines() const;
  /// `aten::add in "layers.0"`, for messages.
  [[nodiscard]] std::string describe() const;

  std::optional<c10::OperatorHandle> op;
  const NumberFunction* function = nullptr;  // where there is no operator
  std::vector<Operand> operands;
  std::vector<Result> results;
  Context context;
  const ModuleCall* call = nullptr;
  std::vector<Slot> frees;  // after it
};

/// Nodes that are run again in the backward pass.
struct Block {
  std::size_t begin;
  std::size_t end;
  std::vector<Slot> activations;  // that it reads
  std::vector<Slot> state;        // the rest that it reads
  std::vector<Slot> changed_buffers;
  std::vector<Slot> outputs;
};

enum class StateKind : std::uint8_t { kParameter, kBuffer, kNonPersistentBuffer, kConstant };

/// A tensor that the archive brings.
struct State {
  std::string name;
  StateKind kind;
  Slot slot;
  at::Tensor tensor;
  at::ScalarType type;
  bool stays_on_host = false;
};

/// One of the terms that the first output adds up.
struct LossTerm {
  std::optional<Slot> count;   // its denominator, if that depends on the data
  std::optional<Slot> labels;  // what that would be with no label ignored
};

struct Program {
  Slot new_slot() { return slots++; }

  std::size_t slots = kDeviceSlot + 1;
  std::vector<State> state;
  std::vector<Slot> inputs;
  /// By a module's name, the slot that says whether it is in training mode.
  std::map<std::string, Slot> modes;
  std::vector<Node> nodes;
  std::vector<Block> blocks;
  std::vector<Operand> outputs;
  std::vector<LossTerm> loss_terms;
  /// Tensors whose shape depends on the values of the inputs, as that of x[mask] does.
  std::set<Slot> sized_by_data;
  std::map<std::string, ModuleCall> calls;  // by their stacks; the nodes point here
};

/// A node that a pass adds beside another, with a new slot for its result. Arguments that are left
/// out take their defaults.
Node call_operator(Program& program, const Node& beside, const char* name, const char* overload,
                   std::vector<Operand> operands);
Node call_function(Program& program, const Node& beside, const NumberFunction* function,
                   std::vector<Operand> operands);

/// `"layers.0"`, or "the model" for the top one.
std::string describe_module(const ModuleCall* call);

}  // namespace xlaunch::detail::exported
