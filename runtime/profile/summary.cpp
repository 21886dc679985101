#include "runtime/profile/summary.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <sstream>

#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

constexpr auto kWaitingIndex = static_cast<std::size_t>(Phase::kWaiting);

double total_time(const PhaseTimes& times) { return std::reduce(times.begin(), times.end()); }

/// All ranks take equally long in all, as the quick ones wait.
double own_work(const PhaseTimes& times) { return total_time(times) - times[kWaitingIndex]; }

PhaseTimes mean_times(const std::vector<RankTimes>& ranks, const RankTimes* without = nullptr) {
  const auto count = static_cast<double>(ranks.size() - (without == nullptr ? 0 : 1));
  PhaseTimes mean{};
  for (const RankTimes& rank : ranks) {
    if (&rank == without) continue;
    for (std::size_t phase = 0; phase < mean.size(); ++phase)
      mean[phase] += rank.times[phase] / count;
  }
  return mean;
}

std::string as_milliseconds(double microseconds) {
  return concat(std::fixed, std::setprecision(2), microseconds / 1000, " ms");
}

std::string table_of_shares(const PhaseTimes& times) {
  const double total = std::max(total_time(times), 1e-9);
  std::ostringstream table;
  const auto add_row = [&](std::string_view name, double time, double tenths) {
    table << "  " << std::left << std::setw(18) << name << std::right << std::setw(12)
          << as_milliseconds(time) << std::fixed << std::setprecision(1) << std::setw(7)
          << tenths / 10 << "%\n";
  };
  double so_far = 0;
  double shown = 0;
  for (std::size_t phase = 0; phase < times.size(); ++phase) {
    // The running sum is what is rounded, so that the shares add up to 100.
    so_far += times[phase];
    const double tenths = std::round(1000 * so_far / total) - shown;
    shown += tenths;
    add_row(kPhaseNames.at(phase), times[phase], tenths);
  }
  add_row("an update", total, shown);
  return table.str();
}

std::string name_slowest(const std::vector<RankTimes>& ranks) {
  const auto slowest = std::ranges::max_element(
      ranks, {}, [](const RankTimes& rank) { return own_work(rank.times); });
  const PhaseTimes& own = slowest->times;
  const PhaseTimes others = mean_times(ranks, &*slowest);
  std::size_t cause = 0;
  for (std::size_t phase = 0; phase < own.size(); ++phase) {
    if (phase != kWaitingIndex && own[phase] - others[phase] > own[cause] - others[cause])
      cause = phase;
  }
  return concat("  The slowest is rank ", slowest - ranks.begin(), " (", slowest->host, "), with ",
                as_milliseconds(own_work(own)), " of its own work in an update; the ",
                "others have ", as_milliseconds(own_work(others)), ".\n  It differs most in ",
                quote(kPhaseNames.at(cause)), ": ", as_milliseconds(own[cause]), " against ",
                as_milliseconds(others[cause]), ".\n");
}

}  // namespace

std::string summarize_phases(const std::vector<RankTimes>& ranks) {
  return table_of_shares(mean_times(ranks)) + (ranks.size() > 1 ? name_slowest(ranks) : "");
}

}  // namespace xlaunch::detail
