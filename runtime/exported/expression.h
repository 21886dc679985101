#pragma once

#include <functional>

#include "runtime/exported/numbers.h"

namespace xlaunch::detail::exported {

/// A formula over sizes. An archive has two kinds, both in Python's syntax:
///
///     Mul(Integer(2), Symbol('s0', positive=True))
///     L['tokens'].size()[1] % 4 == 0
class Expression {
 public:
  /// A symbol has only a path, of one part. The second example's is {"tokens"}, "size" and 1.
  struct Variable {
    std::vector<std::string> path;
    std::string method;
    std::int64_t dimension = 0;
  };
  /// Gives each variable its index among the values that `evaluate` is to get.
  using Resolver = std::function<std::size_t(const Variable&)>;

  /// Throws Unsupported.
  Expression(std::string_view text, const Resolver& resolve);

  /// With `allows_one`, a size of 1 passes `!= 1`, `> 1` and `>= 2`. Export adds those so as not to
  /// trace broadcasting, and the graph holds without them.
  [[nodiscard]] c10::IValue evaluate(c10::ArrayRef<std::int64_t> values,
                                     bool allows_one = false) const;
  [[nodiscard]] std::vector<std::size_t> variables() const;

 private:
  class Parser;
  struct Step {
    const NumberFunction* function = nullptr;
    std::optional<std::size_t> variable;
    c10::IValue constant;
    bool only_excludes_one = false;
  };
  std::vector<Step> steps_;  // in postfix order
};

}  // namespace xlaunch::detail::exported
