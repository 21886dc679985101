#include "runtime/profile/recording.h"

#include <algorithm>
#include <map>

#include "lib/base/host.h"
#include "lib/base/text.h"
#include "runtime/comm/error.h"
#include "runtime/profile/clocks.h"
#include "runtime/profile/summary.h"
#include "runtime/profile/trace_file.h"

namespace xlaunch::detail {
namespace {

/// Of all ranks together, at about 100 bytes each.
constexpr std::size_t kMostTraceSlices = 1'000'000;

constexpr std::string_view kHostTimes =
    "  These are the host's times, and the device runs behind it. A phase is the time to queue "
    "its\n"
    "  work, or to wait for earlier work; the slowest rank is that of the slowest host.\n";

/// `of_ranks` has each rank's omissions, one to a line.
std::string list_omissions(const std::vector<std::string>& of_ranks) {
  std::map<std::string, std::vector<int>> ranks_by_omission;
  for (int rank = 0; rank < std::ssize(of_ranks); ++rank) {
    for (const std::string& line : split(of_ranks[rank], '\n'))
      ranks_by_omission[line].push_back(rank);
  }
  std::string lines;
  for (const auto& [omission, ranks] : ranks_by_omission)
    lines += concat("  For ", name_ranks(ranks), ", the trace lacks ", omission, ".\n");
  return lines;
}

std::vector<RankTimes> gather_times(const Communicator& world, PhaseTimes own,
                                    std::size_t updates) {
  const RankValues all = world.agree("the times of the profile", own);
  std::vector<RankTimes> ranks;
  for (std::string& host : world.gather_texts("the hosts of the profile", host_name())) {
    for (std::size_t phase = 0; phase < own.size(); ++phase)
      own[phase] = all.at(static_cast<int>(ranks.size()), phase) / static_cast<double>(updates);
    ranks.push_back({std::move(host), own});
  }
  return ranks;
}

/// Says what came of it, as a trace is not worth a run.
std::string try_to_write_trace(const std::filesystem::path& file,
                               const std::vector<std::string>& events) {
  try {
    write_trace(file, events);
    return concat("is in ", file.string(), ", which Perfetto opens");
  } catch (const std::exception& error) {
    return concat("has no trace: ", error.what());
  }
}

}  // namespace

ProfileRecording::ProfileRecording(Communicator& world, NumberRange wanted)
    : world_(world), wanted_(wanted) {
  try {
    kineto_.emplace(world.device().capabilities.has_profiled_kernels);
  } catch (const std::exception& error) {
    note_missing_operators(error);
  }
  PhaseScope::start_recording();
  skip_to_now();
}

ProfileRecording::~ProfileRecording() { PhaseScope::stop_recording(); }

void ProfileRecording::note_missing_operators(const std::exception& cause) {
  const std::string_view text = cause.what();
  omissions_.push_back(
      concat("the operators from libtorch's profiler: ", text.substr(0, text.find('\n'))));
}

void ProfileRecording::end_part_of(std::int64_t update) {
  const std::int64_t begin = std::exchange(since_, next_mark_time());
  if (update < wanted_.first || update > wanted_.last) return;
  if (spans_.empty() || spans_.back().number != update) spans_.push_back({update, begin});
  spans_.back().end = since_;
}

std::optional<NumberRange> ProfileRecording::updates() const {
  if (spans_.empty()) return std::nullopt;
  return NumberRange{spans_.front().number, spans_.back().number};
}

void ProfileRecording::add_activities(std::vector<TraceSlice>& slices) {
  if (!kineto_) return;
  std::vector<KinetoActivity> activities;
  try {
    activities = kineto_->stop();
  } catch (const std::exception& error) {
    note_missing_operators(error);
    return;
  }
  const DeviceCapabilities& device = world_.device().capabilities;
  if (activities.empty()) {
    omissions_.emplace_back("the operators, as libtorch gave none; use one that has Kineto");
  } else if (device.has_profiled_kernels &&
             std::ranges::none_of(activities, &KinetoActivity::is_on_gpu)) {
    omissions_.emplace_back(
        "the kernels, as libtorch gave none; it needs Kineto, and a CUPTI that no other tool "
        "holds");
  } else if (device.is_asynchronous && !device.has_profiled_kernels) {
    omissions_.emplace_back("the device's own work, which libtorch's profiler cannot see");
  }

  std::ranges::stable_sort(activities, {}, &KinetoActivity::begin);
  for (auto& [name, is_on_gpu, place, begin, end] : activities) {
    if (begin < spans_.front().begin || (!is_on_gpu && begin >= spans_.back().end)) continue;
    if (!is_on_gpu && (end < begin || end > spans_.back().end)) end = spans_.back().end;
    slices.push_back({std::move(name), is_on_gpu ? "kernel" : "operator",
                      concat(is_on_gpu ? "GPU stream " : "thread ", place), begin,
                      std::max(begin, end)});
  }
}

std::string ProfileRecording::collect(const std::filesystem::path& folder) {
  const std::vector<PhaseMark> marks = PhaseScope::stop_recording();
  world_.device().synchronize();  // only kernels that have ended are reported
  const std::int64_t zero = earliest_on_own_clock(world_, spans_.front().begin);
  Timeline timeline;
  std::string own_events;
  world_.long_work([&] {
    timeline = Timeline::of(spans_, marks);
    add_activities(timeline.slices);
    if (const std::size_t most = kMostTraceSlices / world_.size(); timeline.slices.size() > most) {
      timeline.slices.resize(most);
      omissions_.push_back(concat("all after the first ", most, " events; profile fewer updates"));
    }
    own_events = trace_events(world_.rank(), host_name(), std::move(timeline.slices), zero);
  });

  const auto times = gather_times(world_, timeline.times, spans_.size());
  const auto omissions = world_.gather_texts("the gaps of the profile", join(omissions_, "\n"));
  const auto events = world_.gather_texts("the events of the profile", own_events);
  std::string report;
  world_.long_work([&] {
    if (world_.rank() != 0) return;
    const std::string range = NumberRange{spans_.front().number, spans_.back().number}.text();
    report = concat("the profile of updates ", range, ' ',
                    try_to_write_trace(folder / concat("profile-", range, ".json"), events), ".\n",
                    summarize_phases(times),
                    world_.device().capabilities.is_asynchronous ? kHostTimes : "",
                    list_omissions(omissions));
  });
  return report;
}

}  // namespace xlaunch::detail
