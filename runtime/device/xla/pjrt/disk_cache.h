#pragma once

#include <atomic>

#include "runtime/device/xla/pjrt/client.h"

namespace xlaunch::detail::xla {

/// Compiled programs in a folder, which any number of processes may share. A fault here never ends
/// a run: it is told to `warn`, and the program is compiled.
class DiskCache {
 public:
  /// With no folder, nothing is kept. Beyond `most_bytes`, the least recently used are removed.
  DiskCache(std::shared_ptr<Client> client, std::filesystem::path folder,
            std::function<void(const std::string&)> warn,
            std::uintmax_t most_bytes = std::uintmax_t{4} << 30);

  /// Null if it is not there.
  std::shared_ptr<Executable> find(const std::string& stablehlo, const Placement& placement);
  void keep(const std::string& stablehlo, const Placement& placement, const Executable& executable);

 private:
  [[nodiscard]] std::string key_of(const std::string& stablehlo, const Placement& placement) const;
  [[nodiscard]] std::filesystem::path file_of(const std::string& key) const;
  void evict() const;

  std::shared_ptr<Client> client_;
  std::filesystem::path folder_;
  std::function<void(const std::string&)> warn_;
  std::uintmax_t most_bytes_;
  std::atomic<bool> told_of_reading_ = false;
  std::atomic<bool> stopped_keeping_ = false;
};

}  // namespace xlaunch::detail::xla
