#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace xlaunch::detail::xla {

/// What this process's devices have done.
struct Statistics {
  std::int64_t programs_compiled = 0;
  std::int64_t programs_loaded = 0;  // from the disk cache
  std::int64_t launches = 0;
  double compile_seconds = 0;
  std::map<std::string, std::int64_t> host_operators;
};
Statistics statistics();

/// Counts what is slow on an XLA device, and tells the user. Any thread may use it.
class Reporter {
 public:
  static Reporter& instance();

  /// `is_first` says whether no other rank has asked about that topic.
  void join(int rank, std::function<bool(const std::string& topic)> is_first);

  void count(const std::function<void(Statistics&)>& change);
  void progress(const std::string& message);
  /// Once in a job for each topic.
  void warn(const std::string& topic, const std::string& message);
  void note_host_operator(const std::string& name);
  /// The counts, if there is something new in them.
  void summarize();

 private:
  std::recursive_mutex mutex_;
  int rank_ = 0;
  std::function<bool(const std::string&)> is_first_;
  std::set<std::string> topics_;
  bool has_warned_ = false;
  Statistics statistics_;
  std::string last_summary_;
};

}  // namespace xlaunch::detail::xla
