#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

/// What a rank has told its launcher.
struct RankStatus {
  struct Failure {
    std::string message;
    std::int64_t unix_time_ns = 0;
    bool caused_by_peer = false;  // a collective broke under it: look for the cause elsewhere
  };
  bool attached = false;  // the program uses the runtime
  std::int64_t step = 0;  // updates finished
  std::int64_t collectives_entered = 0;
  std::string waiting_in;  // the collective that it is blocked in, if any
  std::optional<Failure> failure;
  int pid = 0;                     // of the program itself, which may run under a wrapper
  std::int64_t wait_began_ns = 0;  // on the steady clock; tells one wait from the next
  std::int64_t waited_ns = 0;      // in all collectives, the present one included
  /// The wait is its GPU's, wherever the host is: in that collective, or in kOwnKernel.
  bool is_device_wait = false;
  bool is_compiling = false;
  bool wants_to_save = false;  // a signal has asked it to
  bool has_saved = false;      // and is about to exit with 75
  std::string log_folder;      // absolute; rank 0 names it once it has begun a record there
  int sampled_thread = 0;      // the one that created the runtime, if it gives its stack when asked

  static constexpr std::string_view kOwnKernel = "a kernel";
};

/// The status channel: a page of memory shared by one rank, which writes it, and its launcher.
/// A report is a plain store, and the last one can be read after any kind of death.
class StatusPage {
 public:
  /// The launcher's end. The page has no name in any file system, so nothing is left behind.
  static StatusPage create();
  /// The rank's end. With an empty path, or one out of reach from inside a container, the reports
  /// go nowhere.
  static StatusPage attach(const std::string& path);

  /// For WorkerPlace::status_file.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] RankStatus read() const;

  void report_step(std::int64_t step);
  /// Numbers a new collective, and marks the rank as waiting in it.
  void enter_collective(std::string_view name);
  /// Marks it as waiting for one that it entered earlier.
  void resume_collective(std::string_view name);
  /// Ends either wait. Not to be called after an error, so that the report can say where it was.
  void leave_collective();
  /// Shows a wait on the way out of an error, unless the one in which that came is still shown.
  void wait_after_error(std::string_view name, const std::function<void()>& wait);
  /// From a thread of its own: the GPU has stopped in this collective, or with none in a kernel.
  void begin_device_wait(std::string_view collective);
  void end_device_wait();
  /// From any thread: this rank compiles, which is progress however long others wait for it.
  void begin_compiling();
  void end_compiling();
  /// The first failure is kept.
  void report_failure(std::string_view message, bool caused_by_peer);
  /// Safe in a signal handler.
  void report_save_request() const;
  void report_saved();
  /// False if the path is too long for the page.
  bool report_log_folder(std::string_view folder);

  /// The launcher's open file for the rank's stacks. The page itself must keep its size.
  void offer_stack_file(int descriptor);
  /// Empty without a launcher, or under one that takes no stacks.
  [[nodiscard]] std::string stack_file() const;
  void report_sampled_thread(int thread);

  /// The launcher's word that the signal which follows is for a failure, so nothing is to be saved.
  void request_abort();
  /// Safe in a signal handler.
  [[nodiscard]] bool abort_requested() const;

 private:
  struct Layout;
  std::shared_ptr<Layout> page_;
  std::string path_;
};

}  // namespace xlaunch
