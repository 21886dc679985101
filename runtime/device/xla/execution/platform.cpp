#include "runtime/device/xla/execution/platform.h"

#include "runtime/device/xla/stablehlo/serialize.h"

namespace xlaunch::detail::xla {

Platform& Platform::instance() {
  static auto* const platform = new Platform;  // tensors may outlive static objects
  return *platform;
}

Platform& Platform::open(const std::function<std::filesystem::path()>& find_plugin,
                         const std::filesystem::path& cache_folder) {
  Platform& platform = instance();
  const std::scoped_lock lock(platform.mutex_);
  if (platform.plugin_) return platform;
  platform.plugin_ = load_plugin(find_plugin(), kStablehloVersion);
  platform.cache_folder_ = cache_folder;
  return platform;
}

void Platform::connect(KeyValueStore store, int local_rank) {
  const std::scoped_lock lock(mutex_);
  if (client_) return;
  client_ = Client::create(plugin_, std::move(store));
  const std::size_t count = client_->devices().size();
  for (std::size_t index = 0; index < count; ++index) {
    executors_.emplace_back(client_, (local_rank + index) % count, cache_folder_,
                            static_cast<c10::DeviceIndex>(index));
  }
}

c10::DeviceIndex Platform::device_count() const {
  return static_cast<c10::DeviceIndex>(executors_.size());
}

Executor& Platform::executor(c10::DeviceIndex index) {
  if (index < 0) index = current_index();
  TORCH_CHECK(index < device_count(), "this process has ", executors_.size(),
              " XLA device(s), so none has the index ", +index, "; use runtime.device()");
  return executors_[index];
}

c10::DeviceIndex& Platform::current_index() {
  thread_local c10::DeviceIndex index = 0;
  return index;
}

}  // namespace xlaunch::detail::xla
