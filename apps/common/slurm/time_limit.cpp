#include "apps/common/slurm/directives.h"

#include <algorithm>
#include <array>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {
namespace {

constexpr std::int64_t kUsualSecondsToSave = 120;

/// Nothing for a text in none of sbatch's six forms.
std::optional<std::int64_t> parse_seconds(std::string_view text) {
  const std::size_t dash = text.find('-');
  const bool has_days = dash != std::string_view::npos;
  std::vector<std::string> fields = split(has_days ? text.substr(dash + 1) : text, ':');
  if (fields.empty() || fields.size() > 3) return std::nullopt;
  if (!has_days && fields.size() < 3) fields.insert(fields.begin(), "0");  // it starts at minutes
  fields.insert(fields.begin(), has_days ? std::string(text.substr(0, dash)) : "0");

  constexpr std::array<std::int64_t, 4> kUnits = {86400, 3600, 60, 1};
  std::int64_t seconds = 0;
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const std::int64_t value = parse_integer(fields[index]).value_or(-1);
    if (value < 0 || value > INT32_MAX) return std::nullopt;
    seconds += value * kUnits[index];
  }
  return seconds;
}

/// 0 where there is none, or only the partition's.
std::int64_t limit_in_seconds(const Settings& settings) {
  const std::string text = to_lower(trim(settings.text("slurm.time")));
  if (text.empty() || text == "unlimited" || text == "infinite") return 0;
  const auto seconds = parse_seconds(text);
  if (!seconds) {
    throw UsageError(concat(settings.origin("slurm.time").value_or(""), ": slurm.time cannot be ",
                            quote(text), "; write minutes (90), H:M:S (1:30:00) or D-H:M:S"));
  }
  return (*seconds + 59) / 60 * 60;  // SLURM counts whole minutes
}

}  // namespace

std::int64_t seconds_to_save(const Settings& settings) {
  const std::int64_t limit = limit_in_seconds(settings);
  if (settings.text("slurm.save_before") == "auto") {
    return limit == 0 ? kUsualSecondsToSave : std::min(kUsualSecondsToSave, limit / 4);
  }
  const std::int64_t seconds = settings.integer("slurm.save_before");
  if (limit > 0 && seconds >= limit) {
    throw UsageError(concat(settings.origin("slurm.save_before").value_or(""), ": saving ", seconds,
                            " s before a time limit of ", limit,
                            " s leaves no time to train; lower it, or raise --time"));
  }
  return seconds;
}

}  // namespace xlaunch::slurm
