#include "runtime/torch_compat/watched_tensor.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "runtime/torch_compat/dispatch_hook.h"

namespace xlaunch::detail {
namespace {

class WatchedImpl : public c10::TensorImpl {
 public:
  WatchedImpl(const c10::TensorImpl& like, TensorWatcher on_use,
              const c10::VariableVersion& version, bool may_change)
      : TensorImpl(c10::Storage(like.storage()), like.key_set(), like.dtype()),
        watcher(std::move(on_use)) {
    copy_tensor_metadata(&like, this, version, may_change);
    key_set_ = key_set_.add(kHookKey);
    refresh_numel();
    refresh_contiguous();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool may_change) const override {
    return c10::make_intrusive<WatchedImpl>(*this, watcher, version, may_change);
  }
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool may_change) const override {
    return c10::make_intrusive<WatchedImpl>(*this, watcher, version, may_change);
  }

  TensorWatcher watcher;
};

const WatchedImpl* as_watched(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().key_set().has(kHookKey)) return nullptr;
  return dynamic_cast<const WatchedImpl*>(value.toTensor().unsafeGetTensorImpl());
}

}  // namespace

at::Tensor watched(const at::Tensor& tensor, TensorWatcher watcher) {
  install_dispatch_hook();
  return at::Tensor(c10::make_intrusive<WatchedImpl>(
      *tensor.unsafeGetTensorImpl(), std::move(watcher), c10::VariableVersion(0), true));
}

bool call_with_watcher(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       std::vector<c10::IValue>& stack) {
  const auto& formal = op.schema().arguments();
  const auto arguments = torch::jit::last(stack, formal.size());
  const auto* found = std::ranges::find_if(arguments, as_watched);
  if (found == arguments.end()) return false;

  const c10::AliasInfo* alias = formal[found - arguments.begin()].alias_info();
  const NoHookGuard unwatched;
  std::optional<at::Tensor> result;
  // Only a result of one tensor can be given in the operator's place.
  if (op.schema().returns().size() == 1) {
    result = as_watched(*found)->watcher(
        {op.schema().name(), arguments, alias != nullptr && alias->isWrite()});
  }
  if (result) {
    torch::jit::drop(stack, formal.size());
    stack.emplace_back(*std::move(result));
  } else {
    op.redispatchBoxed(keys, &stack);
  }
  return true;
}

}  // namespace xlaunch::detail
