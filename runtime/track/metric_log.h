#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "runtime/track/metrics_file.h"
#include "runtime/track/run_record.h"
#include "xlaunch/log.h"

namespace xlaunch::detail {

/// Collects each rank's values, and on rank 0 turns them into one line for each update.
class MetricLog {
 public:
  MetricLog(std::shared_ptr<Communicator> world, RunRecord& record)
      : world_(std::move(world)), record_(record) {}

  /// Collective.
  void open(const std::filesystem::path& folder, const LogOptions& options);
  [[nodiscard]] bool is_open() const { return is_open_; }

  /// The update that values belong to from now on.
  void set_step(std::int64_t step) { step_ = step; }
  /// Values from now on may belong to the next step; `resolve_step` will say which.
  void leave_step_open() { is_step_open_ = true; }
  void resolve_step(std::int64_t step);
  void add(const std::vector<Metric>& metrics, double weight);

  /// This rank's values for earlier updates, packed for `write`.
  std::string take_finished() { return take_before(step_); }
  /// Takes what every rank packed.
  void write(const std::vector<std::string>& packed);
  /// Writes the present update's values too. Collective.
  void flush(std::string_view action);

  /// For checkpoints: what a resumed run needs, to end with each update's line once.
  [[nodiscard]] std::string unwritten() const { return pack(entries_); }
  [[nodiscard]] std::int64_t lines_written() const { return lines_; }
  void rewind(std::int64_t step, std::int64_t lines, const std::string& unwritten_values);
  /// After `rewind`, on rank 0: the lines that were written, whatever the file has now.
  void restore(std::string text);
  /// Where metrics.jsonl is; empty on other ranks than 0, and until `open`.
  [[nodiscard]] std::filesystem::path file() const { return file_ ? file_->path() : ""; }
  /// Leaves only this run's lines in the file, which is otherwise put off until the next line.
  /// The record then says which run that is.
  void trim();

  /// The log is an earlier run's, which may yet be resumed: lines go after its own until then.
  void keep_earlier_lines() { keeps_earlier_ = true; }

  void end_progress();
  /// Rank 0 prints it, in place of the progress bar.
  void warn_once(const std::string& message);

 private:
  struct Entry {
    std::int64_t step;
    std::string name;
    DeferredNumber value;
    double weight;
    bool is_step_open = false;
  };
  static std::string pack(std::span<const Entry> entries);
  static void unpack(std::string_view packed, std::vector<Entry>& entries);
  std::string take_before(std::int64_t step);

  std::shared_ptr<Communicator> world_;
  RunRecord& record_;
  bool is_open_ = false;
  std::int64_t step_ = 0;
  bool is_step_open_ = false;
  std::int64_t lines_ = 0;
  bool must_trim_ = false;  // put off until the first line, as a resume may yet come
  bool keeps_earlier_ = false;
  std::optional<std::string> restored_;  // until `trim`
  std::vector<Entry> entries_;
  std::vector<std::unique_ptr<Sink>> sinks_;
  MetricsFile* file_ = nullptr;  // one of them
  std::set<std::string> warnings_;
};

}  // namespace xlaunch::detail
