#include "runtime/api/script_mirror.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "lib/base/text.h"
#include "runtime/tensor/memory_order.h"

namespace xlaunch::detail {
namespace {

bool is_same_view(const at::Tensor& one, const at::Tensor& other) {
  return one.is_alias_of(other) && one.storage_offset() == other.storage_offset() &&
         one.sizes() == other.sizes() && one.strides() == other.strides() &&
         one.dtype() == other.dtype();
}

}  // namespace

ScriptMirror::ScriptMirror(const torch::jit::Module& script, const ScriptEffects& effects,
                           c10::Device device)
    : script_(script) {
  mirror(script, *this, effects);
  for (const c10::IValue& attribute : script.attributes(/*recurse=*/true)) {
    if (!attribute.isTensor() && !attribute.isTensorList()) continue;
    for (const at::Tensor& tensor :
         attribute.isTensor() ? std::vector{attribute.toTensor()} : attribute.toTensorVector()) {
      if (tensor.defined() && tensor.device() != device)
        tensor.set_data(tensor.detach().to(device));
    }
  }
}

void ScriptMirror::mirror(torch::jit::Module from, torch::nn::Module& into,
                          const ScriptEffects& effects) {
  for (const auto& [key, tensor] : from.named_parameters(/*recurse=*/false)) {
    if (effects.assigns(from, key)) {
      throw std::invalid_argument(
          concat("the script assigns to the parameter ", quote(key), " of ", from.type()->str(),
                 ", which an optimizer cannot follow; change it in place, with copy_()"));
    }
    into.register_parameter(key, tensor, tensor.requires_grad());
    fixed_.push_back({from, key, tensor});
  }
  for (auto [key, tensor] : from.named_buffers(/*recurse=*/false)) {
    const auto is_this = [&](const AssignedBuffer& buffer) {
      return buffer.tensor.is_same(tensor);
    };
    if (effects.assigns(from, key) && tensor.layout() == at::kStrided &&
        std::ranges::none_of(assigned_, is_this)) {
      tensor = tensor.detach().clone();  // an assignment would end any tie
      from.setattr(key, tensor);
      assigned_.push_back({from, key, tensor, {}, tensor});
    }
    if (!effects.assigns(from, key)) fixed_.push_back({from, key, tensor});
    into.register_buffer(key, tensor);
  }
  for (const auto& [key, child] : from.named_children()) {
    mirror(child, *into.register_module(key, std::make_shared<torch::nn::Module>()), effects);
    fixed_.push_back({from, key, from.attr(key)});
  }
}

void ScriptMirror::AssignedBuffer::give(const at::Tensor& value) {
  given = value;
  holder.setattr(name, value);
}

void ScriptMirror::AssignedBuffer::take() {
  const c10::IValue held = holder.attr(name);
  if (!held.isTensor()) return;  // an optional one, set to None
  const at::Tensor& value = held.toTensor();
  const bool is_new = !is_same_view(value, tensor);
  // `state = state.detach()` leaves the values where they are, and ends the history.
  if (is_new || !value.is_same(given)) history = value.requires_grad() ? value : at::Tensor();
  if (is_new) {
    const c10::InferenceMode lasting(false);
    // A copy, as the value may be a view of an input or a parameter. Autocast's type is not kept.
    const bool keeps_type = value.is_floating_point() && tensor.is_floating_point();
    tensor.set_data(value.detach().to(tensor.device(), (keeps_type ? tensor : value).scalar_type(),
                                      /*non_blocking=*/false, /*copy=*/true));
  }
  give(tensor);
}

void ScriptMirror::AssignedBuffer::lend() {
  if (!holder.attr(name).isTensor()) return;
  if (!at::GradMode::is_enabled() || !history.defined() || history.sizes() != tensor.sizes()) {
    give(tensor.tensor_data());
    return;
  }
  const at::Tensor linked = history.to(tensor.options(), /*non_blocking=*/false, /*copy=*/true);
  overwrite(linked, tensor);  // a broadcast or a load may have changed it
  give(linked);
}

void ScriptMirror::take_buffers() {
  for (AssignedBuffer& buffer : assigned_) {
    buffer.take();
    if (loans_ > 0) buffer.lend();
  }
}

void ScriptMirror::refresh() {
  for (const auto& [holder, name, value] : fixed_) {
    if (holder.attr(name).is(value)) continue;
    throw std::invalid_argument(
        concat(quote(name), " of ", holder.type()->str(),
               " was replaced after the TorchScript module was prepared; replace it before "
               "prepare, or change it in place, with copy_()"));
  }
  take_buffers();
}

Scope ScriptMirror::lend_buffers(const std::function<Scope()>& enter) {
  refresh();
  // It ends last, as it undoes what a filler did to the buffers, and keeps parameters readable.
  // NOLINTNEXTLINE(modernize-make-shared): a scope cannot move
  const std::shared_ptr<Scope> entered(new Scope(enter()));
  ++loans_;
  take_buffers();
  return Scope([this, alive = shared_from_this(), entered] {
    --loans_;
    take_buffers();
  });
}

}  // namespace xlaunch::detail
