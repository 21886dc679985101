#include "runtime/exported/expression.h"

#include <array>
#include <cmath>
#include <map>

#include "lib/base/text.h"
#include "runtime/exported/schema.h"

namespace xlaunch::detail::exported {
namespace {

struct Infix {
  std::string_view token;
  int precedence;
  std::string_view function;
};
// A token comes before any that starts it.
constexpr auto kInfixes = std::to_array<Infix>({
    {"or ", 1, "or_"}, {"and ", 2, "and_"},    {"<<", 8, "lshift"},  {">>", 8, "rshift"},
    {"==", 4, "eq"},   {"!=", 4, "ne"},        {"<=", 4, "le"},      {">=", 4, "ge"},
    {"<", 4, "lt"},    {">", 4, "gt"},         {"|", 5, "or_"},      {"^", 6, "xor"},
    {"&", 7, "and_"},  {"+", 9, "add"},        {"-", 9, "sub"},      {"**", 12, "pow"},
    {"*", 10, "mul"},  {"//", 10, "floordiv"}, {"/", 10, "truediv"}, {"%", 10, "mod"},
});
constexpr int kNotPrecedence = 3;
constexpr int kSignPrecedence = 11;

std::string python_name(const std::string& name) {
  static const std::map<std::string, std::string> kFromSympy{
      {"Integer", "int"}, {"PythonMod", "mod"}, {"CleanDiv", "floordiv"}, {"PowByNatural", "pow"}};
  const auto found = kFromSympy.find(name);
  return found == kFromSympy.end() ? to_lower(name) : found->second;
}

}  // namespace

class Expression::Parser {
 public:
  Parser(std::string_view text, const Resolver& resolve) : text_(text), resolve_(resolve) {}

  std::vector<Step> parse() && {
    conditional();
    if (!trim(rest_).empty()) fail();
    return std::move(steps_);
  }

 private:
  [[noreturn]] void fail() const { throw Unsupported(concat("the rule for sizes ", quote(text_))); }

  bool sees(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.starts_with(token);
  }
  bool takes(std::string_view token) {
    if (!sees(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!takes(token)) fail();
  }
  std::string take_until(std::size_t end) {
    const std::string_view taken = rest_.substr(0, end);
    rest_.remove_prefix(taken.size());
    return std::string(taken);
  }
  std::string word(std::string_view also = "") {
    const auto* const end = std::ranges::find_if(rest_, [&](unsigned char c) {
      return std::isalnum(c) == 0 && c != '_' &&
             also.find(static_cast<char>(c)) == std::string_view::npos;
    });
    return take_until(end - rest_.begin());
  }
  std::string string_or_word() {
    if (!takes("'")) return word();
    std::string text = take_until(rest_.find('\''));
    expect("'");
    return text;
  }
  void emit(std::string_view function) { steps_.push_back({find_number_function(function)}); }

  /// Of the comparison whose two sides were the last to be read. A remainder is no size.
  [[nodiscard]] bool only_excludes_one(std::string_view token) const {
    if (token != "!=" && token != ">" && token != ">=") return false;
    const c10::IValue& right = steps_.back().constant;
    return right.isInt() && right.toInt() == (token == ">=" ? 2 : 1) &&
           steps_[steps_.size() - 2].function != find_number_function("mod");
  }

  void conditional() {
    const auto first = std::ssize(steps_);
    binary(1);
    if (!takes("if ")) return;
    const auto condition = std::ssize(steps_);
    binary(1);
    std::rotate(steps_.begin() + first, steps_.begin() + condition, steps_.end());
    expect("else ");
    binary(1);
    emit("ite");
  }

  void binary(int lowest) {
    constexpr int kMaxNesting = 100;
    if (++depth_ > kMaxNesting) fail();
    operand();
    for (;;) {
      const auto* const infix =
          std::ranges::find_if(kInfixes, [&](const Infix& one) { return sees(one.token); });
      if (infix == kInfixes.end() || infix->precedence < lowest) break;
      expect(infix->token);
      binary(infix->precedence + (infix->token == "**" ? 0 : 1));
      const bool excludes_one = only_excludes_one(infix->token);
      emit(infix->function);
      steps_.back().only_excludes_one = excludes_one;
    }
    --depth_;
  }

  void operand() {
    if (takes("not ")) {
      binary(kNotPrecedence);
      emit("not");
    } else if (takes("-")) {
      binary(kSignPrecedence);
      emit("neg");
    } else if (takes("(")) {
      conditional();
      expect(")");
    } else if (takes("Symbol(")) {
      steps_.push_back({.variable = resolve_({{string_or_word()}})});
      take_until(rest_.find(')'));
      expect(")");
    } else if (takes("L[")) {
      input();
    } else if (const std::string name = word("."); takes("(")) {
      call(name);
    } else {
      steps_.push_back({.constant = literal(name)});
    }
  }

  c10::IValue literal(std::string text) {
    if (text == "True" || text == "False") return text == "True";
    if (text == "inf" || text == "math.inf") return HUGE_VAL;
    if (const auto whole = parse_integer(text)) return *whole;
    if (text.ends_with('e') && (sees("-") || sees("+"))) {
      text += take_until(1);
      text += word();
    }
    const auto number = parse_number(text);
    if (!number) fail();
    return *number;
  }

  /// A function of two numbers takes more too, as sympy's Add and Python's max do.
  void call(const std::string& name) {
    const NumberFunction* function = find_number_function(python_name(name));
    if (function == nullptr) fail();
    std::size_t waiting = 0;
    bool is_complete = false;
    do {
      if (is_complete && function->arity != 2) fail();
      conditional();
      is_complete = ++waiting == function->arity;
      if (!is_complete) continue;
      steps_.push_back({function});
      waiting = 1;
    } while (takes(","));
    if (!is_complete) fail();
    expect(")");
  }

  void input() {
    Variable variable;
    for (bool is_key = true;; is_key = takes("[")) {
      if (!is_key) expect(".");
      variable.path.push_back(string_or_word());
      if (is_key) expect("]");
      if (takes("()")) break;
    }
    variable.method = variable.path.back();
    variable.path.pop_back();
    if (takes("[")) {
      variable.dimension = parse_integer(word()).value_or(-1);
      expect("]");
    }
    steps_.push_back({.variable = resolve_(variable)});
  }

  std::string_view text_;
  std::string_view rest_ = text_;
  const Resolver& resolve_;
  std::vector<Step> steps_;
  int depth_ = 0;
};

Expression::Expression(std::string_view text, const Resolver& resolve)
    : steps_(Parser(text, resolve).parse()) {}

c10::IValue Expression::evaluate(c10::ArrayRef<std::int64_t> values, bool allows_one) const {
  c10::SmallVector<c10::IValue, 8> stack;
  for (const Step& step : steps_) {
    if (step.function == nullptr) {
      stack.push_back(step.variable ? c10::IValue(values[*step.variable]) : step.constant);
      continue;
    }
    const std::size_t first = stack.size() - step.function->arity;
    if (allows_one && step.only_excludes_one && as_double(stack[first]) == 1) stack[first] = 2;
    stack[first] = step.function->call(c10::ArrayRef<c10::IValue>(stack).slice(first));
    stack.resize(first + 1);
  }
  return stack.back();
}

std::vector<std::size_t> Expression::variables() const {
  std::vector<std::size_t> found;
  for (const Step& step : steps_) {
    if (step.variable && std::ranges::count(found, *step.variable) == 0)
      found.push_back(*step.variable);
  }
  return found;
}

}  // namespace xlaunch::detail::exported
