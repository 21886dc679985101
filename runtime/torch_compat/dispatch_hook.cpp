#include "runtime/torch_compat/dispatch_hook.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "runtime/torch_compat/storage.h"
#include "runtime/torch_compat/tensor_internals.h"
#include "runtime/torch_compat/watched_tensor.h"

namespace xlaunch::detail {
namespace {

thread_local int operators_under_autocast = 0;

bool autocast_is_on() {
  const auto excluded = c10::impl::tls_local_dispatch_key_set().excluded_;
  return !excluded.has(c10::DispatchKey::AutocastCPU) ||
         !excluded.has(c10::DispatchKey::AutocastCUDA) ||
         !excluded.has(c10::DispatchKey::AutocastPrivateUse1);
}

using Pinned = c10::SmallVector<StorageOwner*, 4>;

void pin_argument(const c10::IValue& value, bool is_written, Pinned& pinned) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) pin_argument(item, is_written, pinned);
  } else if (value.isTensor() && value.toTensor().has_storage()) {
    StorageOwner* owner = storage_owners().find(value.toTensor().storage());
    if (owner == nullptr) return;
    owner->pin(value.toTensor().storage(), is_written);
    pinned.push_back(owner);
  }
}

// `Tensor::type()` refuses kHookKey and overlooks autocast's keys. libtorch leaves this one unused.
constexpr auto kExplainKey = c10::DispatchKey::AutocastIPU;

using FreedTensors = c10::SmallVector<at::Tensor, 2>;

void collect_freed(const c10::IValue& value, FreedTensors& freed) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) collect_freed(item, freed);
  } else if (value.isTensor() && value.toTensor().has_storage() &&
             is_freed(value.toTensor().storage())) {
    freed.push_back(value.toTensor());
  }
}

/// Many tensors share a storage, so its own error cannot say which of them was read.
void call_and_explain(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  FreedTensors freed;
  for (const c10::IValue& value : torch::jit::last(*stack, op.schema().arguments().size()))
    collect_freed(value, freed);
  try {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kExplainKey),
                       stack);
  } catch (const c10::Error& error) {
    for (const at::Tensor& tensor : freed) {
      if (const StorageOwner* owner = storage_owners().find(tensor.storage()))
        owner->explain(tensor, error);
    }
    throw;
  }
}

struct KeySetAccess : c10::TensorImpl {
  static constexpr auto kMember = &KeySetAccess::key_set_;
};

void on_operator(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  Pinned pinned;
  const auto unpin = c10::make_scope_exit([&] {
    for (StorageOwner* owner : pinned) owner->unpin();
  });
  const auto& arguments = op.schema().arguments();
  const std::size_t first = stack->size() - arguments.size();
  const bool pins = c10::impl::tls_is_dispatch_key_included(kHookKey);
  for (std::size_t index = 0; pins && index < arguments.size(); ++index) {
    const c10::AliasInfo* alias = arguments[index].alias_info();
    pin_argument((*stack)[first + index], alias != nullptr && alias->isWrite(), pinned);
  }
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kHookKey);
  if (call_with_watcher(op, below, *stack)) return;

  // Autocast switches itself off and then casts, so the operators inside this one come here too.
  if (autocast_is_on()) {
    ++operators_under_autocast;
    const auto leave = c10::make_scope_exit([] { --operators_under_autocast; });
    op.redispatchBoxed(below, stack);
    return;
  }
  const bool casts_parameter =
      operators_under_autocast > 0 && pinned.size() == 1 && op.schema().name() == "aten::to";
  const at::Tensor source = casts_parameter ? (*stack)[first].toTensor() : at::Tensor();
  const Scope unpinned = pin_inputs(false);
  op.redispatchBoxed(below, stack);
  if (casts_parameter) pinned.front()->note_cast(source, stack->back().toTensor());
}

template <c10::DispatchKey kKey, auto kFunction>
void install_fallback() {
  // Never destroyed: taking a fallback out at exit would rebuild every operator's table.
  [[maybe_unused]] static const auto* const library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
    made->fallback(torch::CppFunction::makeFromBoxedFunction<kFunction>());
    return made;
  }();
}

}  // namespace

void install_dispatch_hook() { install_fallback<kHookKey, &on_operator>(); }

StorageOwner* StorageOwners::find(const c10::Storage& storage) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_storage_.find(id_of(storage));
  return found == by_storage_.end() ? nullptr : found->second;
}

void StorageOwners::add(const void* storage, StorageOwner& owner) {
  const std::scoped_lock lock(mutex_);
  by_storage_[storage] = &owner;
}

void StorageOwners::remove(const void* storage) {
  const std::scoped_lock lock(mutex_);
  by_storage_.erase(storage);
}

void StorageOwners::remove_all_of(const StorageOwner& owner) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_storage_, [&](const auto& entry) { return entry.second == &owner; });
}

StorageOwners& storage_owners() {
  static StorageOwners owners;
  return owners;
}

void set_hooked(const at::Tensor& tensor, bool is_hooked) {
  install_fallback<kExplainKey, &call_and_explain>();
  c10::impl::tls_set_dispatch_key_excluded(kExplainKey, false);
  c10::DispatchKeySet& keys = tensor.unsafeGetTensorImpl()->*KeySetAccess::kMember;
  keys = is_hooked ? keys.add(kExplainKey) : keys.remove(kExplainKey);
}

Scope pin_inputs(bool is_on) {
  if (is_on) install_dispatch_hook();
  const bool was_on = c10::impl::tls_is_dispatch_key_included(kHookKey);
  c10::impl::tls_set_dispatch_key_included(kHookKey, is_on);
  return Scope([was_on] { c10::impl::tls_set_dispatch_key_included(kHookKey, was_on); });
}

}  // namespace xlaunch::detail
