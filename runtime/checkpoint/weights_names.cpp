#include "runtime/checkpoint/weights_names.h"

#include <algorithm>
#include <iomanip>

#include "lib/base/text.h"

namespace xlaunch::detail {

std::string shard_name(const std::filesystem::path& whole, std::size_t number, std::size_t count) {
  return concat(whole.stem().string(), '-', std::setfill('0'), std::setw(5), number, "-of-",
                std::setw(5), count, whole.extension().string());
}

std::optional<std::string> whole_name(const std::filesystem::path& shard) {
  constexpr std::string_view kPattern = "-#####-of-#####";
  const std::string stem = shard.stem();
  if (stem.size() <= kPattern.size()) return std::nullopt;
  const std::size_t start = stem.size() - kPattern.size();
  const auto matches = [](char wanted, char c) {
    return wanted == '#' ? c >= '0' && c <= '9' : c == wanted;
  };
  if (!std::ranges::equal(kPattern, stem.substr(start), matches)) return std::nullopt;
  return stem.substr(0, start) + shard.extension().string();
}

}  // namespace xlaunch::detail
