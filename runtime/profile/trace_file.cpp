#include "runtime/profile/trace_file.h"

#include <algorithm>
#include <map>

#include "lib/base/atomic_file.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::detail {
namespace {

/// One of a trace's threads. Its slices must nest, or Perfetto drops them.
struct TraceThread {
  /// For slices in the order of their beginnings.
  bool take(const TraceSlice& slice) {
    while (!open_until.empty() && open_until.back() <= slice.begin) open_until.pop_back();
    if (!open_until.empty() && open_until.back() < slice.end) return false;
    open_until.push_back(slice.end);
    return true;
  }

  std::int64_t id;
  std::vector<std::int64_t> open_until;
};

}  // namespace

std::string trace_events(int rank, const std::string& host, std::vector<TraceSlice> slices,
                         std::int64_t zero) {
  const std::int64_t pid = rank + 1;  // 0 is the kernel's idle process
  std::int64_t next_id = pid * 1000;
  std::string events;
  const auto add = [&](json::Object event) {
    event["pid"] = pid;
    events += (events.empty() ? "" : ",\n") + json::write(std::move(event));
  };
  const auto add_name = [&](const char* kind, std::int64_t id, const std::string& name) {
    add({{"ph", "M"}, {"name", kind}, {"tid", id}, {"args", json::Object{{"name", name}}}});
  };
  std::map<std::string, std::vector<TraceThread>> tracks;
  const auto add_thread = [&](const std::string& track) {
    add_name("thread_name", next_id, track);
    tracks[track].push_back({next_id++});
  };

  add_name("process_name", next_id, concat("rank ", rank, " (", repair_utf8(host), ')'));
  for (const TraceSlice& slice : slices) {
    if (!tracks.contains(slice.track)) add_thread(slice.track);
  }
  std::ranges::stable_sort(
      slices, {}, [](const TraceSlice& slice) { return std::pair(slice.begin, -slice.end); });
  for (const TraceSlice& slice : slices) {
    auto& threads = tracks[slice.track];
    std::size_t index = 0;
    while (!threads[index].take(slice)) {
      if (++index == threads.size()) add_thread(slice.track);
    }
    add({{"ph", "X"},
         {"name", repair_utf8(slice.name)},
         {"cat", std::string(slice.category)},
         {"tid", threads[index].id},
         {"ts", slice.begin - zero},
         {"dur", slice.end - slice.begin}});
  }
  return events;
}

void write_trace(const std::filesystem::path& file, const std::vector<std::string>& of_ranks) {
  AtomicFile trace(file);
  const auto write = [&](std::string_view text) { trace.write(text.data(), text.size()); };
  std::string_view before = "{\"traceEvents\":[\n";
  for (const std::string& events : of_ranks) {
    write(std::exchange(before, ",\n"));
    write(events);
  }
  write("\n]}\n");
  trace.commit();
}

}  // namespace xlaunch::detail
