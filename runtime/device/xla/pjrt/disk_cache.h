#pragma once

#include "runtime/device/xla/pjrt/client.h"

namespace xlaunch::detail::xla {

/// Compiled programs in a folder, which any number of processes may share. A fault here never ends
/// a run: it is told to `warn`, and the program is compiled.
class DiskCache {
 public:
  /// With no folder, nothing is kept.
  DiskCache(std::shared_ptr<Client> client, std::filesystem::path folder,
            std::function<void(const std::string&)> warn);

  /// Null if it is not there.
  std::shared_ptr<Executable> find(const std::string& stablehlo, const Placement& placement);
  void keep(const std::string& stablehlo, const Placement& placement, const Executable& executable);

 private:
  std::shared_ptr<Client> client_;
  std::filesystem::path folder_;
  std::function<void(const std::string&)> warn_;
};

}  // namespace xlaunch::detail::xla
