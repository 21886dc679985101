#include "runtime/exported/input_rules.h"

#include "runtime/precision/autocast.h"

namespace xlaunch::detail::exported {
namespace {

/// Export takes each dynamic size to be at least this, so as not to trace broadcasting. The graph
/// holds for 1 too, and a rank's share can be one sample.
constexpr std::int64_t kLeastTraced = 2;

std::string size_formula(const json::Value& size) {
  const auto [tag, value] = Union(size);
  return tag == "as_int" ? concat(value.get<std::int64_t>()) : text_in(value, {"expr_str"});
}

/// The value of a symbol that makes a size, such as 2 * s + 1, come out as it is.
std::int64_t solve(const Expression& formula, std::size_t symbol, std::vector<std::int64_t> values,
                   std::int64_t size) {
  const auto at = [&](std::int64_t value) {
    values[symbol] = value;
    return as_double(formula.evaluate(values));
  };
  const double offset = at(0);
  const double slope = at(1) - offset;
  const double root = slope < 1 ? 0 : (static_cast<double>(size) - offset) / slope;
  return static_cast<std::int64_t>(std::clamp(root, 0.0, 0x1p62));
}

}  // namespace

InputRules::InputRules(const std::vector<Input>& inputs, std::vector<std::string> layout,
                       const json::Value& exported_program, Problems& problems)
    : layout_(std::move(layout)) {
  for (const Input& input : inputs) {
    problems.attempt("the input " + quote(input.name), [&] {
      read_dimensions(input, field(exported_program, {"range_constraints"}));
    });
  }
  for (const json::Value& guard : list_in(exported_program, {"guards_code"})) {
    problems.attempt("the model", [&] {
      const auto resolve = [&](const auto& variable) { return find_dimension(inputs, variable); };
      guards_.push_back({text_in(guard), Expression(text_in(guard), resolve)});
    });
  }
}

void InputRules::read_dimensions(const Input& input, const json::Value& ranges) {
  const auto resolve = [&](const Expression::Variable& variable) -> std::size_t {
    const std::string name = join(variable.path, ".");
    const auto known = std::ranges::find(symbols_, name, &Symbol::name);
    if (known != symbols_.end()) return known - symbols_.begin();
    Symbol& symbol = symbols_.emplace_back(name);
    if (ranges.contains(name)) {
      const json::Value& range = ranges.at(name);
      if (!range.at("min_val").is_null()) range.at("min_val").get_to(symbol.least);
      if (!range.at("max_val").is_null()) range.at("max_val").get_to(symbol.most);
      if (symbol.least <= kLeastTraced) symbol.least = 0;
    }
    return symbols_.size() - 1;
  };
  names.push_back(input.name);
  leaves_.push_back(input.leaf);
  ranks_.push_back(0);
  types.push_back(read_scalar_type(field(*input.meta, {"dtype"})));
  for (const json::Value& size : list_in(*input.meta, {"sizes"}))
    dimensions_.push_back({names.size() - 1, ranks_.back()++, {size_formula(size), resolve}});
}

std::size_t InputRules::find_dimension(const std::vector<Input>& inputs,
                                       const Expression::Variable& variable) const {
  const std::string path = join(variable.path, "_");
  const std::string in_kwargs = join(variable.path | std::views::drop(1), "_");
  auto input = std::ranges::find_if(inputs, [&](const Input& one) {
    return path == one.name || path == concat("flat_args_", one.leaf);
  });
  if (input == inputs.end()) input = std::ranges::find(inputs, in_kwargs, &Input::name);
  const auto found = std::ranges::find_if(dimensions_, [&](const Dimension& dimension) {
    return std::cmp_equal(dimension.input, input - inputs.begin()) &&
           dimension.index == variable.dimension;
  });
  if (variable.method != "size" || found == dimensions_.end())
    throw Unsupported(concat("a rule for ", quote(path + '.' + variable.method)));
  return found - dimensions_.begin();
}

void InputRules::check(const std::vector<at::Tensor>& tensors) const {
  check_types(tensors);
  std::vector<std::int64_t> sizes;
  sizes.reserve(dimensions_.size());
  for (const Dimension& one : dimensions_) sizes.push_back(tensors[one.input].size(one.index));
  check_sizes(sizes);
  check_guards(sizes);
  for (const auto& [ignored, read] : twins_) {
    if (tensors[ignored].is_same(tensors[read]) || tensors[ignored].equal(tensors[read])) continue;
    throw std::invalid_argument(
        concat(quote(names[ignored]), " and ", quote(names[read]),
               " differ, but the export was given one tensor for both, and reads only the second; "
               "export it with a clone() for one of them"));
  }
}

void InputRules::check_types(const std::vector<at::Tensor>& tensors) const {
  if (tensors.size() != names.size()) {
    throw std::invalid_argument(concat("it takes ", names.size(), " inputs (", join(names, ", "),
                                       "), not ", tensors.size()));
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const at::Tensor& tensor = tensors[index];
    if (!tensor.defined()) throw std::invalid_argument("it needs the input " + quote(names[index]));
    const auto is_from_autocast = [&] {
      const AutocastState autocast = AutocastState::current(tensor.device());
      return autocast.is_on && tensor.scalar_type() == autocast.type && types[index] == at::kFloat;
    };
    if (tensor.dim() == ranks_[index] &&
        (tensor.scalar_type() == types[index] || is_from_autocast()))
      continue;
    throw std::invalid_argument(
        concat("the input ", quote(names[index]), " is ", tensor.scalar_type(), tensor.sizes(),
               ", but was exported as ", types[index], " with ", ranks_[index],
               " dimensions; convert it, or export the model with this one"));
  }
}

void InputRules::check_sizes(const std::vector<std::int64_t>& sizes) const {
  std::vector<std::int64_t> values(symbols_.size());
  std::vector<const Dimension*> sources(symbols_.size());
  const auto size_of = [&](const Dimension* one) { return sizes[one - dimensions_.data()]; };
  for (const Dimension& dimension : dimensions_) {
    const auto symbols = dimension.size.variables();
    if (symbols.size() != 1 || sources[symbols[0]] != nullptr) continue;
    sources[symbols[0]] = &dimension;
    const std::int64_t value = solve(dimension.size, symbols[0], values, size_of(&dimension));
    const Symbol& symbol = symbols_[symbols[0]];
    values[symbols[0]] = std::max(symbol.least, std::min(value, symbol.most));
    if (values[symbols[0]] == value) continue;
    throw std::invalid_argument(
        concat(describe(dimension, size_of(&dimension)), ", but was exported for ",
               value < symbol.least ? "at least " : "at most ", dimension.size.evaluate(values),
               "; widen its torch.export.Dim, or export it with an example of that size"));
  }
  for (const Dimension& dimension : dimensions_) {
    const std::int64_t wanted = as_integer(dimension.size.evaluate(values));
    if (wanted == size_of(&dimension)) continue;
    const std::string found = describe(dimension, size_of(&dimension));
    const auto symbols = dimension.size.variables();
    if (symbols.empty()) {
      throw std::invalid_argument(concat(found, ", but was exported for exactly ", wanted,
                                         "; export it, from examples in which that size is over 1, "
                                         "with\n  ",
                                         export_line(sizes)));
    }
    const Dimension* source = sources[symbols[0]];
    throw std::invalid_argument(concat(found, ", but the export needs ", wanted,
                                       source == nullptr || source == &dimension
                                           ? ""
                                           : ", as " + describe(*source, size_of(source))));
  }
}

void InputRules::check_guards(const std::vector<std::int64_t>& sizes) const {
  for (const Guard& guard : guards_) {
    if (as_double(guard.holds.evaluate(sizes, /*allows_one=*/true)) != 0) continue;
    std::vector<std::string> found;
    for (const std::size_t index : guard.holds.variables())
      found.push_back(describe(dimensions_[index], sizes[index]));
    throw std::invalid_argument(
        concat(join(found, " and "), ", but the export followed Python's path for ", guard.text,
               "; export it with examples like these, or give it inputs for which that holds"));
  }
}

std::string InputRules::describe(const Dimension& dimension, std::int64_t size) const {
  return concat("the input ", quote(names[dimension.input]), " has ", size, " in dimension ",
                dimension.index);
}

std::string InputRules::export_line(const std::vector<std::int64_t>& sizes) const {
  std::vector<std::vector<std::string>> dynamic(layout_.size());
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const Dimension& dimension = dimensions_[index];
    if (!dimension.size.variables().empty() ||
        as_integer(dimension.size.evaluate({})) != sizes[index])
      dynamic[leaves_[dimension.input]].push_back(
          concat(dimension.index, ": torch.export.Dim.DYNAMIC"));
  }
  std::string line = "torch.export.export(model, args, kwargs, dynamic_shapes=" + layout_.front();
  for (std::size_t leaf = 0; leaf + 1 < layout_.size(); ++leaf) {
    line += dynamic[leaf].empty() ? "None" : concat('{', join(dynamic[leaf], ", "), '}');
    line += layout_[leaf + 1];
  }
  return line + ')';
}

}  // namespace xlaunch::detail::exported
