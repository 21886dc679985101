#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/comm/phase.h"

namespace xlaunch::detail {

/// In the order of Phase, and then the time that is in none.
constexpr std::array<std::string_view, 7> kPhaseNames = {
    "data", "forward", "backward", "waiting for ranks", "update", "save", "other"};
using PhaseTimes = std::array<double, kPhaseNames.size()>;

// Times are those of `next_mark_time`.
struct UpdateSpan {
  std::int64_t number;
  std::int64_t begin;
  std::int64_t end;
};

struct TraceSlice {
  std::string name;
  std::string_view category;
  std::string track;
  std::int64_t begin;
  std::int64_t end;
};

/// One rank's updates and their phases.
struct Timeline {
  /// A phase that outlasts its update, or the phase around it, is cut in two there.
  static Timeline of(const std::vector<UpdateSpan>& updates, const std::vector<PhaseMark>& marks);

  std::vector<TraceSlice> slices;  // each before those inside it
  PhaseTimes times{};              // each moment counts for the innermost phase
};

}  // namespace xlaunch::detail
