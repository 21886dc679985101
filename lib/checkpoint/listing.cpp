#include "lib/checkpoint/listing.h"

#include <algorithm>
#include <tuple>

#include "lib/base/text.h"

namespace xlaunch::store {

constexpr std::string_view kStepPrefix = "step-";

std::string checkpoint_name(std::int64_t step, std::int64_t serial) {
  constexpr std::size_t kDigits = 9;
  std::string digits = std::to_string(step);
  digits.insert(0, kDigits - std::min(kDigits, digits.size()), '0');
  return std::string(kStepPrefix) + digits + (serial == 1 ? "" : '-' + std::to_string(serial));
}

std::optional<Entry> parse_checkpoint_name(const Location& folder, const std::string& name) {
  constexpr std::int64_t kMaxSerial = std::int64_t{1} << 62;
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  const auto parts = split(name.substr(kStepPrefix.size()), '-');
  if (parts.empty()) return std::nullopt;
  const std::int64_t step = parse_integer(parts[0]).value_or(-1);
  const std::int64_t serial = parts.size() > 1 ? parse_integer(parts[1]).value_or(0) : 1;
  if (step < 0 || serial < 1 || serial > kMaxSerial || name != checkpoint_name(step, serial)) {
    return std::nullopt;
  }
  return Entry{folder / name, step, serial};
}

std::vector<Entry> checkpoints_among(const Location& folder,
                                     const std::vector<Store::Child>& children) {
  std::vector<Entry> entries;
  for (const Store::Child& child : children) {
    const auto entry = parse_checkpoint_name(folder, child.name);
    if (entry && child.is_folder) entries.push_back(*entry);
  }
  std::ranges::sort(entries, std::greater(),
                    [](const Entry& entry) { return std::tie(entry.step, entry.serial); });
  return entries;
}

}  // namespace xlaunch::store
