#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace at {
class ThreadLocalState;
}

namespace xlaunch::detail {

/// An operator, a call of CUDA's, a kernel or a copy. Times are microseconds since 1970.
struct KinetoActivity {
  std::string name;
  bool is_on_gpu;
  std::int64_t thread_or_stream;
  std::int64_t begin;
  std::int64_t end;
};

/// libtorch's profiler, on the thread that makes this and on those that libtorch hands work to.
class KinetoRecording {
 public:
  /// Throws if the profiler is running already.
  explicit KinetoRecording(bool with_cuda);
  KinetoRecording(const KinetoRecording&) = delete;
  KinetoRecording& operator=(const KinetoRecording&) = delete;
  ~KinetoRecording();

  /// Once, from any thread.
  std::vector<KinetoActivity> stop();

 private:
  std::unique_ptr<at::ThreadLocalState> starter_;  // until it is stopped
  std::uint64_t thread_;
  int pid_;
};

}  // namespace xlaunch::detail
