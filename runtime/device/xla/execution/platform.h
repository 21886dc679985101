#pragma once

#include "runtime/device/xla/execution/executor.h"

namespace xlaunch::detail::xla {

/// The process's plugin and its devices. libtorch's backend is one for the process and for ever, so
/// this is too.
class Platform {
 public:
  /// The first call loads the plugin; later ones take no notice of their arguments.
  static Platform& open(const std::function<std::filesystem::path()>& find_plugin,
                        const std::filesystem::path& cache_folder);
  static Platform& instance();

  /// Opens the devices, unless they are open. Index 0 is then the plugin's device for `local_rank`.
  void connect(KeyValueStore store, int local_rank);
  [[nodiscard]] const Client& client() const { return *client_; }
  [[nodiscard]] c10::DeviceIndex device_count() const;
  /// With -1, this thread's current one.
  Executor& executor(c10::DeviceIndex index);

  static c10::DeviceIndex& current_index();

 private:
  std::mutex mutex_;
  std::shared_ptr<Plugin> plugin_;
  std::filesystem::path cache_folder_;
  std::shared_ptr<Client> client_;
  std::deque<Executor> executors_;
};

}  // namespace xlaunch::detail::xla
