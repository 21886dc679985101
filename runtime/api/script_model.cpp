#include "xlaunch/script_model.h"

#include "runtime/api/job.h"
#include "runtime/api/script_mirror.h"

namespace xlaunch {
namespace {

std::shared_ptr<torch::nn::Module> mirror_for(const detail::Job& job,
                                              const torch::jit::Module& script) {
  if (script.parameters().size() == 0) {
    throw std::invalid_argument(
        "this TorchScript module has no parameters; torch.jit.freeze and optimize_for_inference "
        "turn them into constants, so save the module before those");
  }
  const detail::ScriptEffects effects = detail::effects_of(script);
  if (effects.forks && job.engine.registry.layout.sharded == detail::Sharded::kParameters) {
    throw std::invalid_argument(
        "this TorchScript module calls torch.jit.fork, but with sharded parameters every rank must "
        "use its layers in one order; call them directly, or use --sharding zero2");
  }
  auto mirror = std::make_shared<detail::ScriptMirror>(script, effects, job.world->device().id);
  detail::run_unoptimized(script);
  return mirror;
}

/// Containers are copied, as the script may still hold them.
c10::IValue map_tensors(const c10::IValue& value, const detail::TensorVisitor& visit) {
  if (value.isTensor()) {
    at::Tensor tensor = value.toTensor();
    if (tensor.defined()) visit(tensor);
    return tensor;
  }
  if (value.isTuple()) {
    std::vector<c10::IValue> items;
    for (const c10::IValue& item : value.toTupleRef().elements())
      items.push_back(map_tensors(item, visit));
    return c10::ivalue::Tuple::createNamed(std::move(items), value.toTupleRef().type());
  }
  if (value.isList()) {
    const auto items = value.toList().copy();
    for (std::size_t index = 0; index < items.size(); ++index)
      items.set(index, map_tensors(items.get(index), visit));
    return items;
  }
  if (value.isGenericDict()) {
    const auto items = value.toGenericDict().copy();
    for (const auto& item : items) item.setValue(map_tensors(item.value(), visit));
    return items;
  }
  if (value.isObject() && !value.isModule() && !value.isCustomClass()) {
    const auto object = value.toObjectRef().copy();
    for (std::size_t slot = 0; slot < object->slots().size(); ++slot)
      object->setSlot(slot, map_tensors(object->getSlot(slot), visit));
    return object;
  }
  return value;
}

}  // namespace

Model<torch::jit::Module>::Model(const std::shared_ptr<detail::Job>& job,
                                 std::shared_ptr<torch::jit::Module> script,
                                 const DdpOptions& options)
    : ModelBase(job, mirror_for(*job, *script), options), script_(std::move(script)) {}

c10::IValue Model<torch::jit::Module>::operator()(std::vector<c10::IValue> arguments) const {
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) note_input(argument.toTensor());
  }
  const Scope entered = scope();
  // Unlike `forward`, this runs the module's own hooks, as a call in Python does.
  return map_tensors((*script_)(std::move(arguments)),
                     [this](at::Tensor& tensor) { hand_out(tensor); });
}

}  // namespace xlaunch
