// nlohmann_json is the oracle.
#include <doctest/doctest.h>

#include <bit>
#include <locale>
#include <nlohmann/json.hpp>

#include "lib/base/json/parse.h"
#include "lib/base/json/write.h"
#include "lib/base/utf8.h"
#include "tests/unit/mutator.h"

namespace xlaunch::json {
namespace {

using doctest::Contains;
using Oracle = nlohmann::json;

constexpr const char* kSample =
    R"({"a":[0,-1,1.5,-0.0,2E+3,1e-7,0.0001,1e15,100000.0,true,false,null,[],{}],)"
    R"( "b" : {"c":"\"\\\/\b\f\n\r\t\u0000\u001f\u00e9\u20AC\ud83d\ude00","":"é€😀"},)"
    "\r\n\t"
    R"("d":[-9223372036854775808,9223372036854775807,18446744073709551615]})";

Value from_oracle(const Oracle& theirs) {
  if (theirs.is_boolean()) return theirs.get<bool>();
  if (theirs.is_number_unsigned()) return theirs.get<std::uint64_t>();
  if (theirs.is_number_integer()) return theirs.get<std::int64_t>();
  if (theirs.is_number_float()) return theirs.get<double>();
  if (theirs.is_string()) return theirs.get<std::string>();
  if (theirs.is_null()) return {};
  Value ours = theirs.is_array() ? Value(Array()) : Value(Object());
  for (const auto& [key, item] : theirs.items()) {
    if (theirs.is_array()) {
      ours.push_back(from_oracle(item));
    } else {
      ours[key] = from_oracle(item);
    }
  }
  return ours;
}

bool is_refused_on_purpose(std::string_view complaint) {
  constexpr std::array kStricter = {"repeats a key", "zero byte", "over 64 bits", "range of a"};
  return std::ranges::any_of(
      kStricter, [&](const char* words) { return complaint.find(words) != std::string::npos; });
}

/// Returns whether the text was accepted.
bool compare_with_oracle(const std::string& text) {
  CAPTURE(text);
  Value ours;
  try {
    ours = parse(text);
  } catch (const Error& error) {
    REQUIRE((is_refused_on_purpose(error.what()) || !Oracle::accept(text)));
    return false;
  }
  const Oracle theirs = Oracle::parse(text);
  REQUIRE((ours == from_oracle(theirs)));
  REQUIRE(Oracle::parse(write(ours)).dump() == theirs.dump());
  REQUIRE((parse(write(ours)) == ours));
  return true;
}

TEST_CASE("JSON is read as the oracle reads it, and written as it writes it") {
  CHECK(compare_with_oracle(kSample));
  CHECK(write(parse(kSample)) == Oracle::parse(kSample).dump());
  const std::string sample = kSample;
  for (std::size_t length = 0; length < sample.size(); ++length) {
    CHECK_FALSE(compare_with_oracle(sample.substr(0, length)));
  }
}

TEST_CASE("a mutated JSON text is judged as the oracle judges it") {
  Mutator mutator;
  std::int64_t accepted = 0;
  for (std::int64_t round = rounds(); round > 0; --round) {
    accepted += compare_with_oracle(mutator.mutated(kSample)) ? 1 : 0;
  }
  CHECK(accepted > rounds() / 20);
  CHECK(accepted < rounds() / 2);
}

TEST_CASE("every short JSON number is judged as the oracle judges it") {
  constexpr std::string_view kAlphabet = "-+01.e ";
  std::vector<std::string> texts = {""};
  for (std::size_t next = 0; texts[next].size() < 4; ++next) {
    for (const char c : kAlphabet) texts.push_back(texts[next] + c);
  }
  CHECK(std::ranges::count_if(texts, compare_with_oracle) > 100);
}

TEST_CASE("JSON strings are UTF-8, judged at every boundary as the oracle judges them") {
  for (int lead = 0x7f; lead <= 0xff; ++lead) {
    for (const char second : std::string_view("\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0")) {
      for (const char* tail : {"", "\x80", "\xbf\xbf", "\x80z", "\x80\x80\x80"}) {
        const std::string bytes = std::string{static_cast<char>(lead), second} + tail;
        REQUIRE(is_utf8(bytes) == compare_with_oracle('"' + bytes + '"'));
        REQUIRE(Oracle::accept(write(repair_utf8(bytes))));
      }
    }
  }
  const std::array units = {"007f", "0080", "07ff", "0800", "d7ff", "d800", "DBFF",
                            "dc00", "dfff", "e000", "ffff", "+123", "12"};
  for (const std::string first : units) {
    for (const char* second : units) compare_with_oracle("\"\\u" + first + "\\u" + second + '"');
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
  const auto are_same = [&](const auto& list) {
    return std::ranges::equal(numbers, list.template get<std::vector<double>>(), {}, bits, bits);
  };
  CHECK(are_same(parse(write(numbers))));
  CHECK(are_same(Oracle::parse(write(numbers))));
  CHECK(are_same(parse(Oracle(numbers).dump())));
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
      {"", "ends without a value at byte 0"},
      {"[1,]", R"(has "]" instead of a value at byte 3)"},
      {"[1 2]", "instead of a comma or ] at byte 3"},
      {"{a:1}", "instead of a key in double quotes at byte 1"},
      {R"({"a":1,"\u0061":2})", R"(repeats a key, "a", at byte 7)"},
      {std::string("1\0", 2), "a zero byte instead of the end at byte 1"},
      {"\xef\xbb\xbf[]", "instead of a value at byte 0"},
      {"NaN", "instead of a value"},
      {"\"a\n\"", "instead of a closing quote or an escape at byte 2"},
      {"\"a\xff\"", "is not UTF-8 at byte 2"},
      {R"("\x41")", "unknown escape at byte 1"},
      {R"("\ud800a")", "half a surrogate pair at byte 1"},
      {"18446744073709551616", "over 64 bits"},
      {"-9223372036854775809", "over 64 bits"},
      {"1e309", "range of a double"},
      {"1e-400", "range of a double"},
      {std::string(65, '[') + std::string(65, ']'), "limit of 64 levels at byte 64"},
  };
  for (const auto& [text, complaint] : cases) {
    CHECK_THROWS_WITH_AS(parse(text), Contains(complaint), Error);
  }
  CHECK(compare_with_oracle(std::string(64, '[') + std::string(64, ']')));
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
  CHECK(complaint([&] { return value.at("list").at(2); }).ends_with("list of at least 3"));
  CHECK(complaint([&] { return value.at("none"); }) == R"("none" is missing)");
}

TEST_CASE("JSON objects merge at any depth, as the oracle's do") {
  const char* first = R"({"a":{"0":1,"x":[1,2]},"b":{"c":1},"e":{}})";
  const char* second = R"({"a":{"1":2,"x":[3]},"b":2,"d":{"f":null},"g":{}})";
  Value ours = parse(first);
  ours.merge(parse(second));
  Oracle theirs = Oracle::parse(first);
  theirs.update(Oracle::parse(second), /*merge_objects=*/true);
  CHECK(write(ours) == theirs.dump());
}

}  // namespace
}  // namespace xlaunch::json
