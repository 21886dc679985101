#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

inline constexpr std::string_view kMetricsFileName = "metrics.jsonl";

struct MetricsLine {
  struct Member {
    std::size_t name;  // for MetricsParser::name
    /// NaN for null, which the runtime writes for what is not finite. Nothing for a string, a truth
    /// value, a list or an object.
    std::optional<double> value;
  };

  std::optional<std::int64_t> step;  // if it is a whole number of at most 2^53
  std::optional<double> timestamp;   // if it is finite
  std::vector<Member> members;       // all others
};

/// Reads the lines of one metrics.jsonl as Python's json does: NaN and Infinity are numbers, and
/// the last of two equal names counts. It builds no tree, and so is many times faster than
/// json::parse.
class MetricsParser {
 public:
  /// Members with further or longer names are left out, which bounds the memory.
  static constexpr std::size_t kMostNames = 4096;
  static constexpr std::size_t kLongestName = 4096;

  /// Null unless the text is one JSON object, at most 64 levels deep. The result lasts until the
  /// next call.
  const MetricsLine* parse(std::string_view text);

  /// Names are numbered from 0 as they are met. They are valid UTF-8.
  [[nodiscard]] const std::string& name(std::size_t number) const { return names_[number].text; }
  [[nodiscard]] bool has_left_out_names() const { return has_left_out_names_; }

 private:
  enum class Role : std::uint8_t { kMetric, kStep, kTimestamp };
  struct Name {
    std::string text;
    Role role = Role::kMetric;
    std::string token;  // as it was last spelled, with its quotes
    std::size_t follower = kMostNames;
    std::uint64_t last_line = 0;
    std::size_t position = 0;  // among that line's members
  };

  std::size_t look_up(std::string_view token);
  void add(std::size_t number, std::optional<double> value);

  std::vector<Name> names_;
  std::map<std::string, std::size_t, std::less<>> numbers_;
  std::size_t first_name_ = kMostNames;
  std::uint64_t lines_ = 0;
  MetricsLine line_;
  bool has_left_out_names_ = false;
};

}  // namespace xlaunch
