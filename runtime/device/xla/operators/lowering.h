#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <string>

#include "runtime/device/xla/tensors/access.h"

namespace xlaunch::detail::xla {

/// An operator's arguments, in the order of its schema.
class Call {
 public:
  Call(c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> outs)
      : arguments_(arguments), outs_(outs) {}

  const c10::IValue& operator[](std::size_t index) const { return arguments_[index]; }
  [[nodiscard]] std::size_t size() const { return arguments_.size(); }
  /// False past the end, for None, and for an undefined tensor.
  [[nodiscard]] bool has(std::size_t index) const {
    return index < size() && !arguments_[index].isNone() &&
           (!arguments_[index].isTensor() || tensor(index).defined());
  }
  [[nodiscard]] const at::Tensor& tensor(std::size_t index) const {
    return arguments_[index].toTensor();
  }
  [[nodiscard]] Value value(std::size_t index) const { return read(tensor(index)); }
  /// A tensor or a scalar, in that type. A scalar is a number, and is rounded only once.
  [[nodiscard]] Value value(std::size_t index, Type type) const {
    if (!arguments_[index].isTensor()) return number(arguments_[index].toScalar(), type);
    const at::Tensor& given = tensor(index);
    return given.is_cpu() && given.dim() == 0 ? number(given.item(), type)
                                              : convert(read(given), type);
  }
  [[nodiscard]] Dims dims(std::size_t index) const { return arguments_[index].toDimVector(); }
  /// The type of the first `out` argument, if this is that form.
  [[nodiscard]] std::optional<Type> out_type() const {
    return outs_.empty() ? std::nullopt : std::optional(outs_[0].toTensor().scalar_type());
  }

 private:
  c10::ArrayRef<c10::IValue> arguments_;
  c10::ArrayRef<c10::IValue> outs_;
};

/// A tensor that an operator returns: undefined for a null value, and contiguous with no strides.
struct Result {
  Result(Value computed = {}, DimsRef layout = {})  // NOLINT(*-explicit-*): most are a value alone
      : value(std::move(computed)), strides(layout.begin(), layout.end()) {}

  Value value;
  Dims strides;
};
/// One for each tensor that the schema returns, or for each in the one list that it returns.
using Results = c10::SmallVector<Result, 3>;

/// Thrown by a lowering, before it writes anything, for arguments that are left to the host.
struct NotLowered : std::exception {};

/// It may call ATen's operators too; autograd and autocast do not see them.
using Lowering = std::function<Results(const Call&)>;

/// The operators that run on the device, by libtorch's names, such as "add.Tensor".
///
/// The lowering of a functional form also serves the in-place and `out` forms with the same
/// arguments. Where libtorch has a meta function for it, that checks the arguments and lays out the
/// result first. An operator that has only an in-place form, such as "fill_.Scalar", is named by
/// it, and its result is written to its first argument. Other arguments that an operator changes
/// are the lowering's to write.
using Lowerings = std::vector<std::pair<std::string, Lowering>>;

void add_tensor_lowerings(Lowerings& table);
void add_nn_lowerings(Lowerings& table);

/// The type that arithmetic on this one is done in: fp32 for the 16-bit floats.
inline Type compute_type(Type type) {
  return type == c10::kBFloat16 || type == c10::kHalf ? c10::kFloat : type;
}

}  // namespace xlaunch::detail::xla
