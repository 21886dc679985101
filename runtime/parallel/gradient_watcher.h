#pragma once

#include "runtime/torch_compat/watched_tensor.h"

namespace xlaunch::detail {

struct Parameter;

enum class GradientKind : std::uint8_t {
  kWhole,
  kPiece,        // this rank's part
  kPlaceholder,  // NaN, in place of one that is sharded or unfinished
};

struct GradientUse : OperatorCall {
  Parameter& parameter;
  GradientKind kind;
};

/// Is told of each operator that the program runs on a `.grad()`.
class GradientWatcher {
 public:
  virtual ~GradientWatcher() = default;
  /// Returns the operator's result, or nothing to let it run. Operators here are not watched.
  virtual std::optional<at::Tensor> on_use(const GradientUse& use) = 0;
  [[nodiscard]] virtual bool wants_whole_gradients() const = 0;
};

}  // namespace xlaunch::detail
