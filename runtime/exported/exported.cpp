#include "xlaunch/exported.h"

#include <ATen/ScalarOps.h>

#include <unordered_set>

#include "runtime/exported/interpreter.h"
#include "runtime/exported/loader.h"
#include "runtime/exported/loss_count.h"
#include "runtime/torch_compat/mapped_storage.h"
#include "runtime/torch_compat/tensor_internals.h"

namespace xlaunch {
namespace detail::exported {
namespace {

/// The modules of a model by their Python names, made as they are asked for.
class PartTree {
 public:
  explicit PartTree(Part& root) : parts_{{"", &root}} {}

  Part& part(const std::string& name) {
    if (const auto known = parts_.find(name); known != parts_.end()) return *known->second;
    const auto [parent, last] = owner_of(name);
    return *(parts_[name] = parent.register_module(last, std::make_shared<Part>("Exported")).get());
  }

  /// The module that holds this name, and the name there.
  std::pair<Part&, std::string> owner_of(const std::string& name) {
    constexpr int kMaxDepth = 100;
    if (std::ranges::count(name, '.') > kMaxDepth)
      throw json::Error(concat(quote(name), " is nested over ", kMaxDepth, " deep"));
    const std::size_t dot = name.rfind('.');
    return {part(dot == std::string::npos ? "" : name.substr(0, dot)), name.substr(dot + 1)};
  }

 private:
  std::map<std::string, Part*> parts_;
};

void register_parts(Part& root, Loaded& loaded) {
  PartTree tree(root);
  for (const State& state : loaded.program->state) {
    if (state.kind == StateKind::kConstant) continue;
    const auto [owner, name] = tree.owner_of(state.name);
    if (state.kind == StateKind::kParameter) {
      owner.register_parameter(name, state.tensor, state.tensor.requires_grad());
    } else {
      owner.register_buffer(name, state.tensor);
      if (state.kind == StateKind::kNonPersistentBuffer) owner.non_persistent.insert(name);
    }
  }
  // A module's second call has a name such as "act@1".
  for (const std::string& name : loaded.module_names) tree.part(name.substr(0, name.find('@')));
  for (const auto& [name, slot] : loaded.program->modes)
    loaded.mode_modules.emplace_back(slot, &tree.part(name.substr(0, name.find('@'))));
}

/// That of the weights, or of the inputs if there are none.
c10::Device device_of(const Program& program, const std::vector<at::Tensor>& inputs) {
  const auto held = std::ranges::find_if(
      program.state, [](const State& state) { return state.kind != StateKind::kConstant; });
  if (held != program.state.end()) return held->tensor.device();
  return inputs.empty() ? c10::kCPU : inputs.front().device();
}

void place_state(Program& program, Values& values) {
  const c10::Device device = values[kDeviceSlot].toDevice();
  for (State& state : program.state) {
    if (state.tensor.scalar_type() != state.type) {
      throw std::invalid_argument(concat(
          quote(state.name), " is now ", state.tensor.scalar_type(), ", but the graph is made for ",
          state.type, "; use --precision, or convert the model before exporting it"));
    }
    if (state.kind == StateKind::kParameter) copy_out_of_file(state.tensor.storage());
    if (state.kind == StateKind::kConstant && !state.stays_on_host &&
        state.tensor.device() != device)
      state.tensor = state.tensor.to(device);
    values[state.slot] = state.tensor;
  }
}

Values first_values(Loaded& loaded, const std::vector<at::Tensor>& inputs) {
  Program& program = *loaded.program;
  loaded.inputs.check(inputs);
  Values values(program.slots);
  values[kDeviceSlot] = device_of(program, inputs);
  place_state(program, values);
  for (const auto& [slot, module] : loaded.mode_modules) values[slot] = module->is_training();
  for (const RefusedMode& refused : loaded.modes.refused) {
    if (values[refused.mode].toBool() == refused.is_training)
      throw std::invalid_argument(refused.message);
  }
  for (std::size_t index = 0; index < inputs.size(); ++index)
    values[program.inputs[index]] = inputs[index];
  return values;
}

at::Tensor as_tensor(const c10::IValue& value) {
  if (value.isScalar()) return at::scalar_to_tensor(value.toScalar());
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

std::size_t position_of(std::string_view name, const std::vector<std::string>& names,
                        const char* kind) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  throw std::invalid_argument(concat("the exported model has no ", kind, ' ', quote(name), "; its ",
                                     kind, "s are ", join(names, ", ")));
}

}  // namespace
}  // namespace detail::exported

using namespace detail::exported;  // NOLINT(google-build-using-namespace)

const at::Tensor& Exported::Outputs::operator[](std::size_t position) const {
  if (position < size()) return tensors_[position];
  throw std::out_of_range(
      concat("the exported model has ", size(), " outputs, so none is numbered ", position));
}

const at::Tensor& Exported::Outputs::operator[](std::string_view name) const {
  return tensors_[position_of(name, *names_, "output")];
}

std::optional<double> Exported::Outputs::loss_count() const { return count_of(loss_terms_); }

Exported::Exported(const std::filesystem::path& file, const ExportedOptions& options)
    : Part("xlaunch::Exported") {
  const auto fail = [&](const std::string& why) {
    throw std::runtime_error(concat(file.string(), ": ", why));
  };
  const auto fail_as_damaged = [&](std::string_view why) {
    fail(concat("it is damaged: ", why.substr(0, why.find('\n')), "; copy or export it again"));
  };
  try {
    loaded_ = detail::exported::load(file, options);
    register_parts(*this, *loaded_);
  } catch (const json::Error& error) {
    fail_as_damaged(error.what());
  } catch (const json::Value::exception& error) {
    fail_as_damaged(error.what());
  } catch (const c10::Error& error) {
    fail_as_damaged(error.msg());
  } catch (const Unsupported& error) {
    fail(concat("it has what xlaunch cannot run: ", error.what()));
  } catch (const std::exception& error) {
    fail(error.what());
  }
  Module::train(loaded_->modes.starts_in_training);
}

Exported::~Exported() = default;

Exported::Outputs Exported::forward(const std::vector<at::Tensor>& inputs) {
  Values values;
  try {
    values = first_values(*loaded_, inputs);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(concat(loaded_->file, ": ", error.what()));
  }
  interpret(loaded_->program, values);
  Outputs outputs;
  outputs.names_ = loaded_->output_names;
  for (const Operand& output : loaded_->program->outputs)
    outputs.tensors_.push_back(as_tensor(output.evaluate(values)));
  outputs.loss_terms_ = read_loss_terms(*loaded_->program, values);
  return outputs;
}

Exported::Outputs Exported::forward(const NamedTensors& inputs) {
  std::vector<at::Tensor> in_order(input_names().size());
  for (const auto& [name, tensor] : inputs) {
    at::Tensor& place = in_order[position_of(name, input_names(), "input")];
    if (place.defined()) throw std::invalid_argument(concat(quote(name), " is given twice"));
    place = tensor;
  }
  return forward(in_order);
}

const std::vector<std::string>& Exported::input_names() const { return loaded_->inputs.names; }
const std::vector<std::string>& Exported::output_names() const { return *loaded_->output_names; }

std::vector<at::Tensor> Exported::parameters(bool recurse) const {
  std::vector<at::Tensor> all = Module::parameters(recurse);
  std::unordered_set<const void*> seen;
  std::erase_if(all,
                [&](const at::Tensor& one) { return !seen.insert(detail::id_of(one)).second; });
  return all;
}

}  // namespace xlaunch
