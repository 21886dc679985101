#pragma once

#include <c10/core/Device.h>

#include <deque>
#include <mutex>

#include "runtime/device/monitor.h"
#include "runtime/device/xla/execution/compiler.h"
#include "runtime/device/xla/graph/trace.h"

namespace xlaunch::detail::xla {

/// One device: what has been traced for it, and what runs on it.
class Executor {
 public:
  Executor(std::shared_ptr<Client> client, std::size_t device,
           const std::filesystem::path& cache_folder, c10::DeviceIndex torch_index);

  /// Gives this thread the device's trace and the contents of its tensors. Scopes may nest.
  class Scope {
   public:
    explicit Scope(Executor& executor);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::scoped_lock<std::recursive_mutex> lock_;
    Trace::Scope trace_;
    Executor* outer_;
  };
  static Executor& current();

  void report_to(StatusPage status, std::weak_ptr<DeviceMonitor> monitor);

  /// Row-major. It takes no lock, so a loader's thread never waits for a program.
  Value upload(const void* data, Type type, DimsRef shape) const;
  /// Those bytes of the value. If it is pending, all that has been traced is launched.
  void download(const Value& value, std::int64_t first_byte, std::span<std::byte> into);

  /// Starts what has been traced.
  void launch();
  /// For a loop that never ends a program, and for zero3's gathered weights. Call it between
  /// operators.
  void limit_trace();
  /// Waits for what has been launched, and throws its errors.
  void wait();

  [[nodiscard]] int device_id() const { return client_->devices()[device_].id; }
  /// Makes these devices the replicas of its collectives, unless others are. Says if they now are.
  bool use_replicas(const std::vector<int>& device_ids);
  /// Puts off a collective on the host, so that its input can be computed along with others.
  void defer(std::function<void()> start);
  /// Starts those, and launches the trace if that has collectives.
  void start_collectives();

  const c10::DeviceIndex index;

 private:
  struct Running {
    std::int64_t number;
    std::function<void()> wait;
    std::shared_ptr<Buffer> flags;
    std::vector<const char*> errors;
    /// Destroying one would block until the program has ended.
    std::vector<std::shared_ptr<Buffer>> donated;
  };

  std::vector<Value> upload_numbers(const Program& program) const;
  void wait_through(std::int64_t launch);

  std::recursive_mutex mutex_;
  std::shared_ptr<Client> client_;
  std::size_t device_;
  std::vector<int> replicas_;
  Compiler compiler_;
  Trace trace_;
  StatusPage status_ = StatusPage::attach("");
  std::weak_ptr<DeviceMonitor> monitor_;
  std::int64_t launches_ = 0;
  std::deque<Running> running_;
  std::deque<std::function<void()>> deferred_;
  /// The last buffer of which a part was read, as the next read is often of its next part.
  std::weak_ptr<Buffer> copied_buffer_;
  std::vector<std::byte> copied_bytes_;
};

}  // namespace xlaunch::detail::xla
