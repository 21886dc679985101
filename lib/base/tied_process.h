#pragma once

#include <filesystem>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "lib/base/environment.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// A program that a library runs for its own use. It is killed with this object or this process.
/// It has a process group of its own, so that signals to ours pass it by.
class TiedProcess {
 public:
  /// Of our descriptors it gets only `descriptors`, as its 0, 1, 2 and so on.
  TiedProcess(std::vector<std::string> command, const Environment& environment,
              const std::vector<int>& descriptors);
  TiedProcess(const TiedProcess&) = delete;
  TiedProcess& operator=(const TiedProcess&) = delete;
  ~TiedProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Nothing while it runs. A signal gives 128 + N, and a failure to start 127.
  std::optional<int> exit_code();

 private:
  pid_t pid_ = -1;
  std::optional<int> exit_code_;
  std::promise<void> is_done_;
  std::jthread parent_;  // the kernel kills the child when the thread that started it ends
};

}  // namespace xlaunch
