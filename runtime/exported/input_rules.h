#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/exported/expression.h"
#include "runtime/exported/problems.h"

namespace xlaunch::detail::exported {

/// What the export assumed of the inputs. The graph computes nonsense for any others.
class InputRules {
 public:
  struct Input {
    std::string name;
    std::size_t leaf;  // its place among all the model's arguments, constants too
    const json::Value* meta;
  };
  /// `layout` is TreeNames::input_layout.
  InputRules(const std::vector<Input>& inputs, std::vector<std::string> layout,
             const json::Value& exported_program, Problems& problems);

  /// The graph reads `read` in place of `ignored`, as both were one tensor at export.
  void require_equal(std::size_t ignored, std::size_t read) { twins_.emplace_back(ignored, read); }
  /// Throws std::invalid_argument, with the remedy.
  void check(const std::vector<at::Tensor>& tensors) const;

  std::vector<std::string> names;
  std::vector<at::ScalarType> types;

 private:
  struct Dimension {
    std::size_t input;
    std::int64_t index;
    Expression size;  // of symbols
  };
  struct Symbol {
    std::string name;
    std::int64_t least = 0;
    std::int64_t most = INT64_MAX;
  };
  struct Guard {
    std::string text;
    Expression holds;  // of dimensions
  };

  void read_dimensions(const Input& input, const json::Value& ranges);
  [[nodiscard]] std::size_t find_dimension(const std::vector<Input>& inputs,
                                           const Expression::Variable& variable) const;
  void check_types(const std::vector<at::Tensor>& tensors) const;
  void check_sizes(const std::vector<std::int64_t>& sizes) const;
  void check_guards(const std::vector<std::int64_t>& sizes) const;
  [[nodiscard]] std::string describe(const Dimension& dimension, std::int64_t size) const;
  [[nodiscard]] std::string export_line(const std::vector<std::int64_t>& sizes) const;

  std::vector<std::string> layout_;
  std::vector<std::size_t> leaves_;
  std::vector<std::int64_t> ranks_;
  std::vector<Dimension> dimensions_;
  std::vector<Symbol> symbols_;
  std::vector<Guard> guards_;
  std::vector<std::pair<std::size_t, std::size_t>> twins_;
};

}  // namespace xlaunch::detail::exported
