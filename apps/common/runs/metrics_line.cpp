#include "apps/common/runs/metrics_line.h"

#include <cmath>

#include "apps/common/runs/json_scanner.h"
#include "lib/base/json.h"
#include "lib/base/utf8.h"

namespace xlaunch {
namespace {

std::string decode_name(std::string_view token) {
  const std::string_view inside = token.substr(1, token.size() - 2);
  const auto is_plain = [](unsigned char c) { return c != '\\' && c < 0x80; };
  if (std::ranges::all_of(inside, is_plain)) return std::string(inside);
  try {
    return json::parse(repair_utf8(token)).get<std::string>();
  } catch (const json::Error&) {  // half of a surrogate pair, which UTF-8 cannot hold
    return repair_utf8(inside);
  }
}

}  // namespace

const MetricsLine* MetricsParser::parse(std::string_view text) {
  ++lines_;
  line_.step.reset();
  line_.timestamp.reset();
  line_.members.clear();
  JsonScanner scanner(text);
  if (!scanner.take('{')) return nullptr;
  if (scanner.take('}')) return scanner.is_at_end() ? &line_ : nullptr;
  std::size_t previous = kMostNames;
  do {
    // A name is mostly followed by the same one as before, which saves looking it up.
    const auto expected = [&]() -> std::size_t& {
      return previous == kMostNames ? first_name_ : names_[previous].follower;
    };
    std::size_t number = expected();
    if (number == kMostNames || !scanner.take(names_[number].token)) {
      const std::string_view token = scanner.take_string();
      if (token.empty()) return nullptr;
      number = look_up(token);
      expected() = number;
    }
    std::optional<double> value;
    if (!scanner.take(':') || !scanner.take_value(value, 1)) return nullptr;
    if (number != kMostNames) add(number, value);
    previous = number;
  } while (scanner.take(','));
  return scanner.take('}') && scanner.is_at_end() ? &line_ : nullptr;
}

std::size_t MetricsParser::look_up(std::string_view token) {
  if (token.size() <= kLongestName) {
    std::string text = decode_name(token);
    if (const auto found = numbers_.find(text); found != numbers_.end()) {
      names_[found->second].token = token;
      return found->second;
    }
    Role role = text == "step" ? Role::kStep : Role::kMetric;
    if (text == "_timestamp") role = Role::kTimestamp;
    // Room is kept for those two.
    if (role != Role::kMetric || names_.size() + 2 < kMostNames) {
      numbers_.emplace(text, names_.size());
      names_.push_back({.text = std::move(text), .role = role, .token = std::string(token)});
      return names_.size() - 1;
    }
  }
  has_left_out_names_ = true;
  return kMostNames;
}

void MetricsParser::add(std::size_t number, std::optional<double> value) {
  Name& name = names_[number];
  if (name.role == Role::kStep) {
    line_.step.reset();
    if (value && std::abs(*value) <= 0x1p53 && *value == std::trunc(*value))
      line_.step = static_cast<std::int64_t>(*value);
  } else if (name.role == Role::kTimestamp) {
    line_.timestamp = value && std::isfinite(*value) ? value : std::nullopt;
  } else if (name.last_line == lines_) {
    line_.members[name.position].value = value;
  } else {
    name.last_line = lines_;
    name.position = line_.members.size();
    line_.members.push_back({number, value});
  }
}

}  // namespace xlaunch
