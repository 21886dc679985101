#include "lib/contract/settings.h"

#include <doctest/doctest.h>

#include <set>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

TEST_CASE("every setting has its own key and flag, and a valid default") {
  std::set<std::string_view> keys;
  std::set<std::string_view> flags;
  for (const SettingSpec& spec : settings_table()) {
    CAPTURE(std::string(spec.key));
    CHECK(keys.insert(spec.key).second);
    CHECK(flags.insert(spec.flag).second);
    CHECK(spec.canonical(spec.default_value) == spec.default_value);
    for (const auto& [synonym, word] : spec.synonyms) CHECK(spec.canonical(word) == word);
  }
}

TEST_CASE("a number is read only when the whole text is one") {
  CHECK(parse_integer("+4") == 4);
  CHECK(parse_number("2.5e1") == 25.0);
  for (const char* text : {"", "4x", "+-4", "1,5", "nan", "inf", "1e999"}) {
    CAPTURE(std::string(text));
    CHECK_FALSE(parse_integer(text));
    CHECK_FALSE(parse_number(text));
  }
}

TEST_CASE("only a near word is suggested") {
  const std::vector<std::string> words = {"cpu", "cuda", "precision"};
  CHECK(did_you_mean("cdua", words) == R"(; did you mean "cuda"?)");
  CHECK(did_you_mean("PRECISON", words) == R"(; did you mean "precision"?)");
  CHECK(did_you_mean("rocm", words).empty());
}

TEST_CASE("a quoted text is short and holds no control character") {
  CHECK(quote("a\x1b[2J") == R"("a\x1b[2J")");
  CHECK(quote(std::string(5000, 'x')) == concat('"', std::string(120, 'x'), "...\""));
}

}  // namespace
}  // namespace xlaunch
