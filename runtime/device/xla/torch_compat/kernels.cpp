// Makes the dispatcher's kernels from the lowerings, and sends other operators to the host.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <algorithm>

#include "runtime/device/xla/execution/platform.h"
#include "runtime/device/xla/execution/reporter.h"
#include "runtime/device/xla/operators/lowering.h"
#include "runtime/device/xla/torch_compat/registration.h"

namespace xlaunch::detail::xla {
namespace {

/// Below autograd and autocast, as a backend's own code is.
struct InsideKernel {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const InsideKernel inside;
  Reporter::instance().note_host_operator(op.schema().name());
  // Batch norm's operators change these, and their schemas do not say so.
  std::vector<std::pair<at::Tensor, at::Tensor>> statistics;
  const auto& formal = op.schema().arguments();
  for (std::size_t index = 0; index < formal.size(); ++index) {
    c10::IValue& argument = torch::jit::peek(*stack, index, formal.size());
    if (!formal[index].name().starts_with("running_") || formal[index].is_out() ||
        !argument.isTensor() || !argument.toTensor().defined())
      continue;
    argument = statistics.emplace_back(argument.toTensor(), argument.toTensor().cpu()).second;
  }
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
  for (const auto& [on_device, on_host] : statistics) on_device.copy_(on_host);
}

std::optional<c10::DeviceIndex> device_among(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().is_privateuseone())
      return value.toTensor().device().index();
    if (value.isDevice()) return value.toDevice().index();
    if (const auto found = value.isList() ? device_among(value.toListRef()) : std::nullopt)
      return found;
  }
  return std::nullopt;
}

std::size_t count_outs(const c10::FunctionSchema& schema) {
  return std::ranges::count_if(schema.arguments(), &c10::Argument::is_out);
}

bool is_in_place(const c10::FunctionSchema& schema) {
  return count_outs(schema) == 0 && schema.returns().size() == 1 &&
         schema.returns()[0].alias_info() != nullptr;
}

void write_result(const at::Tensor& target, const Result& result, bool may_resize) {
  const Value& value = result.value;
  if (!value) return;
  TORCH_CHECK(c10::canCast(value->type, target.scalar_type()), "result type ", value->type,
              " can't be cast to the desired output type ", target.scalar_type());
  if (may_resize && target.sizes() != value->shape) {
    at::native::resize_output(target, value->shape);
    if (!result.strides.empty()) target.as_strided_(value->shape, result.strides);
  }
  write(target, value);
}

at::Tensor tensor_of(const Result& result) {
  return result.value ? make_tensor(result.value, result.strides) : at::Tensor();
}

class LoweredKernel final : public c10::OperatorKernel {
 public:
  LoweredKernel(Lowering lowering, const c10::FunctionSchema& schema)
      : lowering_(std::move(lowering)),
        arguments_(schema.arguments().size()),
        outs_(count_outs(schema)),
        is_in_place_(is_in_place(schema)),
        returns_(schema.returns().size()),
        returned_(returns_ == 1 ? schema.returns()[0].type()->kind() : c10::TypeKind::TensorType) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, arguments_);
    const auto outs = arguments.slice(arguments_ - outs_);
    Executor& executor = Platform::instance().executor(device_among(arguments).value_or(-1));
    const Executor::Scope scope(executor);
    const InsideKernel inside;
    executor.limit_trace();
    const auto targets = is_in_place_ ? arguments.slice(0, 1) : outs;
    for (const c10::IValue& target : targets) {
      if (target.isTensor()) restore_shape(target.toTensor());
    }
    Results results;
    try {
      results = lowering_({arguments.slice(0, arguments_ - outs_), outs});
    } catch (const NotLowered&) {
      run_on_host(op, stack);
      return;
    }
    auto returned = deliver(results, targets);
    torch::jit::drop(*stack, arguments_);
    for (c10::IValue& value : returned) stack->push_back(std::move(value));
  }

 private:
  [[nodiscard]] c10::SmallVector<c10::IValue, 3> deliver(const Results& results,
                                                         c10::ArrayRef<c10::IValue> targets) const {
    c10::SmallVector<c10::IValue, 3> returned;
    if (returned_ == c10::TypeKind::ListType) {
      std::vector<at::Tensor> tensors;
      for (const Result& result : results) tensors.push_back(tensor_of(result));
      returned.emplace_back(std::move(tensors));
    } else if (returned_ != c10::TypeKind::TensorType) {  // as `equal` does
      const c10::Scalar value = tensor_of(results[0]).item();
      returned.push_back(value.isBoolean() ? c10::IValue(value.toBool()) : c10::IValue(value));
    } else {
      TORCH_INTERNAL_ASSERT(results.size() >= returns_);
      for (std::size_t index = 0; index < returns_; ++index) {
        if (!targets.empty()) write_result(targets[index].toTensor(), results[index], outs_ > 0);
        returned.push_back(targets.empty() ? tensor_of(results[index]) : targets[index]);
      }
    }
    return returned;
  }

  Lowering lowering_;
  std::size_t arguments_;
  std::size_t outs_;
  bool is_in_place_;
  std::size_t returns_;
  c10::TypeKind returned_;
};

bool has_same_inputs(const c10::FunctionSchema& functional, const c10::FunctionSchema& other) {
  const c10::ArrayRef<c10::Argument> arguments = other.arguments();
  return functional.returns().size() == other.returns().size() &&
         std::ranges::equal(functional.arguments(),
                            arguments.slice(0, arguments.size() - count_outs(other)),
                            [](const auto& a, const auto& b) { return *a.type() == *b.type(); });
}

using OperatorsByName = std::unordered_multimap<std::string, c10::OperatorName>;

/// Those that the lowering of this one is to serve.
std::vector<c10::OperatorHandle> forms_of(const c10::OperatorHandle& op,
                                          const OperatorsByName& all) {
  using enum c10::DispatchKey;
  std::vector forms{op};
  if (count_outs(op.schema()) > 0 || is_in_place(op.schema()) || op.schema().returns().empty())
    return forms;
  for (const std::string& name : {op.schema().name(), op.schema().name() + '_'}) {
    for (auto [entry, end] = all.equal_range(name); entry != end; ++entry) {
      const auto other = c10::Dispatcher::singleton().findSchema(entry->second);
      if (!other || !has_same_inputs(op.schema(), other->schema()) ||
          other->hasKernelForDispatchKey(CompositeImplicitAutograd))
        continue;
      if (count_outs(other->schema()) > 0 || is_in_place(other->schema())) forms.push_back(*other);
    }
  }
  // A structured operator's other forms call its meta function, and then the `out` form.
  const bool has_own_out = std::ranges::any_of(forms, [](const c10::OperatorHandle& form) {
    return count_outs(form.schema()) > 0 &&
           !form.hasKernelForDispatchKey(CompositeExplicitAutograd);
  });
  std::erase_if(forms, [&](const c10::OperatorHandle& form) {
    return has_own_out && form.hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional);
  });
  return forms;
}

}  // namespace

void register_lowerings(torch::Library& library) {
  Lowerings table;
  add_tensor_lowerings(table);
  add_nn_lowerings(table);
  OperatorsByName all;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames())
    all.emplace(name.name, name);

  std::map<std::string, std::pair<c10::OperatorHandle, const Lowering*>> kernels;
  for (const auto& [name, lowering] : table) {
    const auto dot = std::min(name.find('.'), name.size());
    const auto op = c10::Dispatcher::singleton().findSchema(
        {"aten::" + name.substr(0, dot), name.substr(std::min(dot + 1, name.size()))});
    if (!op) continue;  // it is of another version of libtorch
    for (const c10::OperatorHandle& form : forms_of(*op, all)) {
      const std::string form_name = c10::toString(form.operator_name());
      if (form == *op) kernels.erase(form_name);  // a form's own lowering comes first
      kernels.try_emplace(form_name, form, &lowering);
    }
  }
  for (const auto& [name, kernel] : kernels) {
    library.impl(name.c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(
                     std::make_unique<LoweredKernel>(*kernel.second, kernel.first.schema())));
  }
}

void register_host_fallback(torch::Library& library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

}  // namespace xlaunch::detail::xla
