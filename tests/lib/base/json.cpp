#include <doctest/doctest.h>

#include <bit>
#include <locale>
#include <random>

#include "lib/base/json.h"
#include "lib/base/utf8.h"

namespace xlaunch::json {
namespace {

using doctest::Contains;

TEST_CASE("JSON is written with sorted keys, and doubles with their shortest digits") {
  CHECK(write(parse(R"({"b":"\u0000\n\/\u00e9", "a":[-1,18446744073709551615,true,null,{}]})")) ==
        R"({"a":[-1,18446744073709551615,true,null,{}],"b":"\u0000\n/é"})");
  CHECK(write(parse("[-0.0,0e-400,2E+3,1e-7,0.0001,1e15,1e23]")) ==
        "[-0.0,0.0,2000.0,1e-07,0.0001,1e+15,1e+23]");
}

TEST_CASE("UTF-8 is checked and repaired") {
  CHECK(is_utf8(std::string("é€😀\"\\\0\ufffd", 15)));
  for (const char* bytes : {"\x80", "\xc0\x80", "\xe2\x82", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    CHECK_FALSE(is_utf8(bytes));
    CHECK(is_utf8(repair_utf8(bytes)));
  }
  CHECK(repair_utf8("é\xffz") == "é\ufffdz");
}

TEST_CASE("a double keeps every bit through JSON") {
  using Limits = std::numeric_limits<double>;
  std::vector<double> numbers = {0.0, -0.0, Limits::denorm_min(), Limits::min(), Limits::lowest()};
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int exponent = -1074; exponent < 1023; ++exponent) {
    numbers.push_back(std::ldexp(1.0, exponent));
    numbers.push_back(-std::ldexp(std::uniform_real_distribution(1.0, 2.0)(random), exponent));
  }
  const auto bits = [](double number) { return std::bit_cast<std::uint64_t>(number); };
  const auto back = parse(write(numbers)).get<std::vector<double>>();
  CHECK(std::ranges::equal(numbers, back, {}, bits, bits));
}

TEST_CASE("JSON ignores the program's locale") {
  struct German : std::numpunct<char> {
   protected:
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new German));
  CHECK(write(parse("[1234567,1234.5]")) == "[1234567,1234.5]");
  std::locale::global(before);
}

TEST_CASE("a JSON error says what is wrong, and where") {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "at byte 0"},
      {"[1,]", "at byte 3"},
      {R"({"a":1,"\u0061":2})", R"(repeats a key, "a", at byte 7)"},
      {R"({"\"":1,"\"":2})", "at byte 8"},
      {std::string("1\0", 2), "a zero byte at byte 1"},
      {"\xef\xbb\xbf[]", "at byte 0"},
      {"NaN", "syntax error"},
      {"\"a\xff\"", "UTF-8 byte) at byte 2"},
      {R"("\ud800a")", "surrogate"},
      {"18446744073709551616", "over 64 bits"},
      {"-9223372036854775809", "over 64 bits"},
      {"[1e309]", "range of a double at byte 1"},
      {"[1e-400]", "range of a double at byte 1"},
      {std::string(65, '[') + std::string(65, ']'), "limit of 64 levels at byte 64"},
  };
  for (const auto& [text, complaint] : cases) {
    CHECK_THROWS_WITH_AS(parse(text), Contains(complaint), Error);
  }
  CHECK_NOTHROW(parse(std::string(64, '[') + std::string(64, ']')));
  CHECK_THROWS_WITH_AS(write(std::nan("")), Contains("cannot hold"), Error);
  CHECK_THROWS_WITH_AS(write(Object{{"\xff", 1}}), Contains("not UTF-8"), Error);
}

TEST_CASE("a JSON value converts only to a type that it fits") {
  const Value value = parse(R"({"big":4294967296,"minus":-1,"real":2.0,"list":[1,"x"]})");
  CHECK(value.at("big").get<std::int64_t>() == 4294967296);
  CHECK(value.at("minus").get<double>() == -1);
  CHECK(parse("18446744073709551615").get<std::uint64_t>() == UINT64_MAX);
  const auto complaint = [](const auto& read) {
    try {
      read();
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  CHECK(complaint([&] { return value.at("big").get<unsigned>(); }) ==
        "4294967296 is not a whole number from 0 to 4294967295");
  CHECK(complaint([&] { return value.at("minus").get<std::uint64_t>(); }).starts_with("-1 is not"));
  CHECK(complaint([&] { return value.at("real").get<int>(); }).starts_with("2.0"));
  CHECK(complaint([&] { return value.at("big").get<bool>(); }).ends_with("true or false"));
  CHECK(complaint([&] { return value.at("list").get<std::vector<double>>(); }) ==
        R"("x" is not a number)");
  CHECK(complaint([] {
          return parse("[[-1]]").get<std::vector<std::vector<unsigned>>>();
        }).starts_with("-1 is not"));
  CHECK(complaint([] {
          return Value(UINT64_MAX).get<std::int64_t>();
        }).starts_with("18446744073709551615 is not"));
  CHECK(complaint([&] { return member(value, "none"); }) == R"("none" is missing)");
}

TEST_CASE("a long list of objects is parsed in linear time") {
  std::string text = "[{}";
  for (int more = 0; more < 300'000; ++more) text += ",{}";
  CHECK(parse(text + ']').size() == 300'001);
}

}  // namespace
}  // namespace xlaunch::json
