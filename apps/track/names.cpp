#include "apps/track/names.h"

#include <algorithm>
#include <array>
#include <iomanip>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::track {
namespace {

constexpr std::size_t kLongestKey = 250;
constexpr std::size_t kLongestText = 5000;

/// Of valid UTF-8.
std::vector<std::string> characters_of(std::string_view text) {
  std::vector<std::string> characters;
  for (const char c : text) {
    if ((static_cast<unsigned char>(c) & 0xc0U) != 0x80U) characters.emplace_back();
    characters.back() += c;
  }
  return characters;
}

/// MLflow takes whatever Python calls a letter. These ranges hold only such, on any machine.
bool is_allowed(std::string_view character) {
  using Range = std::pair<std::string_view, std::string_view>;
  constexpr auto kRanges = std::to_array<Range>({
      {" ", " "},
      {"-", ":"},
      {"A", "Z"},
      {"_", "_"},
      {"a", "z"},  // "-./", digits and ":"
      {"\u00c0", "\u00d6"},
      {"\u00d8", "\u00f6"},
      {"\u00f8", "\u024f"},  // Latin
      {"\u0391", "\u03a1"},
      {"\u03a3", "\u03f5"},
      {"\u0400", "\u0481"},  // Greek and Cyrillic
      {"\u3041", "\u3096"},
      {"\u30a1", "\u30fa"},
      {"\u30fc", "\u30fc"},  // kana
      {"\u4e00", "\u9fa5"},
      {"\uac00", "\ud7a3"},  // Han and Hangul
  });
  return std::ranges::any_of(kRanges, [&](const Range& range) {
    return range.first <= character && character <= range.second;
  });
}

/// MLflow may use a name as a path below a folder.
bool is_plain_path(std::string_view name) {
  const std::string framed = concat('/', name, '/');
  const auto has = [&](const char* part) { return framed.find(part) != std::string::npos; };
  return !name.starts_with("..") && !has("//") && !has("/./") && !has("/../");
}

}  // namespace

std::string mlflow_name(std::string_view name) {
  std::vector<std::string> characters = characters_of(repair_utf8(name));
  if (characters.size() <= kLongestKey && is_plain_path(name) &&
      std::ranges::all_of(characters, is_allowed))
    return std::string(name);
  const std::string checksum = '-' + checksum_text(name);
  characters.resize(std::min(characters.size(), kLongestKey - checksum.size()));
  std::ranges::replace_if(characters, [](const auto& one) { return !is_allowed(one); }, "_");
  std::string key = join(characters, "") + checksum;
  if (!is_plain_path(key))
    std::ranges::replace_if(key, [](char c) { return c == '/' || c == '.'; }, '_');
  return key;
}

std::string mlflow_text(std::string_view text) {
  if (text.size() <= kLongestText) return repair_utf8(text);
  return repair_utf8(text.substr(0, kLongestText - 3)) + "...";
}

std::string checksum_text(std::string_view text) {
  return concat(std::hex, std::setfill('0'), std::setw(8), crc32c(text.data(), text.size()));
}

}  // namespace xlaunch::track
