#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/console/console.h"
#include "apps/common/options/output_options.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// Copies one stream of one worker to the console and its log file, and keeps its last lines.
class WorkerOutput {
 public:
  /// Turns what was read into what is shown. At EOF it is called with no bytes.
  using Filter = std::function<std::string(std::string_view)>;

  /// `stream` is STDOUT_FILENO or STDERR_FILENO. The worker sees a terminal if the user does.
  WorkerOutput(int stream, const Route& route, const std::optional<std::filesystem::path>& folder,
               Console& console);
  WorkerOutput(const WorkerOutput&) = delete;
  WorkerOutput& operator=(const WorkerOutput&) = delete;
  ~WorkerOutput();

  /// The end that the worker writes to; ours must be closed once it has started.
  FileDescriptor take_write_end() { return std::move(channel_.write_end); }
  void set_filter(Filter filter) { filter_ = std::move(filter); }

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// Reads what has been written so far, without waiting for the end: a child may hold it open.
  void drain();
  void copy_window_size() const;

  /// The console has no room for it.
  [[nodiscard]] bool is_backpressured() const;
  [[nodiscard]] std::vector<std::string> last_lines(std::size_t count) const;

 private:
  std::size_t read_some();
  void log(std::string_view bytes);
  void close();

  int stream_;
  std::size_t prefix_bytes_;
  Console& console_;
  Pipe channel_;
  std::optional<Console::Stream> shown_;
  std::filesystem::path log_path_;
  FileDescriptor log_;
  std::string tail_;
  Filter filter_;
};

}  // namespace xlaunch
