#include "runtime/exported/numbers.h"

#include <cmath>
#include <map>

namespace xlaunch::detail::exported {
namespace {

using Numbers = c10::ArrayRef<c10::IValue>;
using c10::IValue;

bool has_float(Numbers numbers) { return std::ranges::any_of(numbers, &IValue::isDouble); }

std::int64_t narrowed(long double whole) {
  // It holds every 64-bit integer exactly, so a result that fits was not rounded.
  static_assert(std::numeric_limits<long double>::digits >= 64);
  TORCH_CHECK(whole >= -0x1p63L && whole < 0x1p63L, "a size does not fit in 64 bits");
  return static_cast<std::int64_t>(whole);
}

long double wide(const IValue& number) {
  return number.isDouble() ? number.toDouble() : static_cast<long double>(as_integer(number));
}

/// A float if any argument is one, as in Python.
IValue like(Numbers numbers, long double result) {
  return has_float(numbers) ? IValue(static_cast<double>(result)) : IValue(narrowed(result));
}

long double divisor(const IValue& number) {
  TORCH_CHECK(wide(number) != 0, "a size is divided by zero");
  return wide(number);
}

/// With the sign of the divisor.
long double modulo(Numbers n) {
  const long double rest = std::fmod(wide(n[0]), divisor(n[1]));
  return rest != 0 && (rest < 0) != (wide(n[1]) < 0) ? rest + wide(n[1]) : rest;
}

template <typename Operator>
IValue arithmetic(Numbers n) {
  if (has_float(n)) return Operator()(as_double(n[0]), as_double(n[1]));
  return narrowed(Operator()(wide(n[0]), wide(n[1])));
}

template <typename Operator>
IValue comparison(Numbers n) {
  return Operator()(wide(n[0]), wide(n[1]));
}

template <typename Operator>
IValue bitwise(Numbers n) {
  const std::int64_t bits = Operator()(as_integer(n[0]), as_integer(n[1]));
  return n[0].isBool() && n[1].isBool() ? IValue(bits != 0) : IValue(bits);
}

IValue power(Numbers n) {
  const long double result = std::pow(wide(n[0]), wide(n[1]));
  return wide(n[1]) < 0 ? IValue(static_cast<double>(result)) : like(n, result);
}

IValue shifted(Numbers n, int direction) {
  return narrowed(std::floor(wide(n[0]) * std::exp2(direction * wide(n[1]))));
}

std::map<std::string_view, NumberFunction> number_functions() {
  return {
      {"add", {2, arithmetic<std::plus<>>}},
      {"sub", {2, arithmetic<std::minus<>>}},
      {"mul", {2, arithmetic<std::multiplies<>>}},
      {"truediv",
       {2, [](Numbers n) { return IValue(as_double(n[0]) / static_cast<double>(divisor(n[1]))); }}},
      {"floordiv",
       {2, [](Numbers n) { return like(n, std::round((wide(n[0]) - modulo(n)) / wide(n[1]))); }}},
      {"mod", {2, [](Numbers n) { return like(n, modulo(n)); }}},
      {"pow", {2, power}},
      {"lshift", {2, [](Numbers n) { return shifted(n, 1); }}},
      {"rshift", {2, [](Numbers n) { return shifted(n, -1); }}},
      {"max", {2, [](Numbers n) { return like(n, std::max(wide(n[0]), wide(n[1]))); }}},
      {"min", {2, [](Numbers n) { return like(n, std::min(wide(n[0]), wide(n[1]))); }}},
      {"eq", {2, comparison<std::equal_to<>>}},
      {"ne", {2, comparison<std::not_equal_to<>>}},
      {"lt", {2, comparison<std::less<>>}},
      {"le", {2, comparison<std::less_equal<>>}},
      {"gt", {2, comparison<std::greater<>>}},
      {"ge", {2, comparison<std::greater_equal<>>}},
      {"and_", {2, bitwise<std::bit_and<>>}},
      {"or_", {2, bitwise<std::bit_or<>>}},
      {"xor", {2, bitwise<std::bit_xor<>>}},
      {"not", {1, [](Numbers n) { return IValue(wide(n[0]) == 0); }}},
      {"pos", {1, [](Numbers n) { return n[0]; }}},
      {"neg", {1, [](Numbers n) { return like(n, -wide(n[0])); }}},
      {"abs", {1, [](Numbers n) { return like(n, std::abs(wide(n[0]))); }}},
      {"float", {1, [](Numbers n) { return IValue(as_double(n[0])); }}},
      {"sqrt", {1, [](Numbers n) { return IValue(std::sqrt(as_double(n[0]))); }}},
      {"int", {1, [](Numbers n) { return IValue(narrowed(wide(n[0]))); }}},
      {"trunc", {1, [](Numbers n) { return IValue(narrowed(wide(n[0]))); }}},
      {"floor", {1, [](Numbers n) { return IValue(narrowed(std::floor(wide(n[0])))); }}},
      {"ceil", {1, [](Numbers n) { return IValue(narrowed(std::ceil(wide(n[0])))); }}},
      {"round", {1, [](Numbers n) { return IValue(narrowed(std::nearbyint(wide(n[0])))); }}},
      {"ite", {3, [](Numbers n) { return wide(n[0]) != 0 ? n[1] : n[2]; }}},
  };
}

}  // namespace

const NumberFunction* find_number_function(std::string_view name) {
  static const auto kFunctions = number_functions();
  for (const std::string_view prefix :
       {"_operator.", "math.", "builtins.", "torch.sym_", "torch.", "_sym_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const auto found = kFunctions.find(name);
  return found == kFunctions.end() ? nullptr : &found->second;
}

std::int64_t as_integer(const c10::IValue& number) {
  TORCH_CHECK(number.isInt() || number.isBool(), "expected a whole number, not ", number.tagKind());
  return number.isBool() ? static_cast<std::int64_t>(number.toBool()) : number.toInt();
}

double as_double(const c10::IValue& number) {
  return number.isDouble() ? number.toDouble() : static_cast<double>(as_integer(number));
}

}  // namespace xlaunch::detail::exported
