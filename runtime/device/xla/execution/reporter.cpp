#include "runtime/device/xla/execution/reporter.h"

#include <iomanip>
#include <iostream>
#include <utility>

#include "lib/base/text.h"

namespace xlaunch::detail::xla {

Statistics statistics() {
  Statistics copy;
  Reporter::instance().count([&](const Statistics& present) { copy = present; });
  return copy;
}

Reporter& Reporter::instance() {
  static auto* const reporter = new Reporter;  // the dispatcher's kernels outlive static objects
  return *reporter;
}

void Reporter::join(int rank, std::function<bool(const std::string&)> is_first) {
  const std::scoped_lock lock(mutex_);
  rank_ = rank;
  is_first_ = std::move(is_first);
}

void Reporter::count(const std::function<void(Statistics&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(statistics_);
}

void Reporter::progress(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (rank_ == 0) std::cerr << concat("xlaunch: ", message, '\n');
}

void Reporter::warn(const std::string& topic, const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (!topics_.insert(topic).second || (is_first_ && !is_first_(topic))) return;
  has_warned_ = true;
  std::cerr << concat("xlaunch: ", message, '\n');
}

void Reporter::note_host_operator(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (++statistics_.host_operators[name] > 1) return;
  warn(name, concat(name, " runs on the host, as the XLA device lacks it; each call copies its ",
                    "tensors there and back, and ends a program"));
}

void Reporter::summarize() {
  const std::scoped_lock lock(mutex_);
  if (statistics_.launches == 0 && statistics_.host_operators.empty()) return;
  std::vector<std::string> counts;
  counts.reserve(statistics_.host_operators.size());
  for (const auto& [name, calls] : statistics_.host_operators)
    counts.push_back(concat(name, ' ', calls, " time(s)"));
  const std::string summary =
      concat("xlaunch: rank ", rank_, " compiled ", statistics_.programs_compiled,
             " XLA program(s) in ", std::fixed, std::setprecision(1), statistics_.compile_seconds,
             " s, and loaded ", statistics_.programs_loaded, " from the cache; ",
             counts.empty() ? "no operator ran on the host"
                            : "the host ran " + xlaunch::join(counts, ", "),
             '\n');
  if ((rank_ == 0 || has_warned_) && summary != std::exchange(last_summary_, summary))
    std::cerr << summary;
}

}  // namespace xlaunch::detail::xla
