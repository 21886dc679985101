#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <memory>
#include <optional>

namespace c10 {
class OperatorHandle;
}

// A `.grad()` that tells its optimizer of each operator that the program runs on it.
namespace xlaunch::detail {

struct Parameter;

enum class GradientKind : std::uint8_t {
  kWhole,
  kPiece,        // this rank's part
  kPlaceholder,  // NaN, in place of one that is sharded or unfinished
};

struct GradientUse {
  Parameter& parameter;
  GradientKind kind;
  std::string_view op;  // such as "aten::mul_"
  c10::ArrayRef<c10::IValue> arguments;
  bool is_written;
};

class GradientWatcher {
 public:
  virtual ~GradientWatcher() = default;
  /// Returns the operator's result, or nothing to let it run. Operators here are not watched.
  virtual std::optional<at::Tensor> on_use(const GradientUse& use) = 0;
  [[nodiscard]] virtual bool wants_whole_gradients() const = 0;
  virtual void before_backward() = 0;
  /// Throws if the stock optimizer was stepped, as `what` needs the prepared one to be.
  virtual void require_prepared_steps(std::string_view what) = 0;
};

/// An alias of the gradient. Its `data()` and `detach()` are watched too, and its views are not.
at::Tensor watched(const at::Tensor& gradient, const std::shared_ptr<GradientWatcher>& watcher,
                   Parameter& parameter, GradientKind kind);

/// For the dispatcher's hook. Returns false, having done nothing, if no argument is watched.
bool call_with_watcher(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       std::vector<c10::IValue>& stack);

}  // namespace xlaunch::detail
