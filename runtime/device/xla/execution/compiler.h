#pragma once

#include "lib/contract/status_page.h"
#include "runtime/device/xla/execution/recompile_check.h"
#include "runtime/device/xla/pjrt/disk_cache.h"

namespace xlaunch::detail::xla {

/// One device's executables: from memory, else from the disk, else newly compiled.
class Compiler {
 public:
  Compiler(const std::shared_ptr<Client>& client, const std::filesystem::path& cache_folder);

  struct Compiled {
    std::shared_ptr<Executable> executable;
    /// Of the first program with this key.
    std::vector<std::int64_t> donations;
    std::int64_t last_use;
  };
  /// It is valid until the next call.
  const Compiled& compiled(const Program& program, const Placement& placement, StatusPage& status);

 private:
  struct KeyHash {
    std::size_t operator()(const std::vector<std::int64_t>& key) const;
  };

  std::shared_ptr<Executable> load_or_compile(const Program& program, const Placement& placement);

  std::shared_ptr<Client> client_;
  DiskCache disk_;
  std::unordered_map<std::vector<std::int64_t>, Compiled, KeyHash> entries_;
  std::int64_t uses_ = 0;
  RecompileCheck recompiles_;
};

}  // namespace xlaunch::detail::xla
