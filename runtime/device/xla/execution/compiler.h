#pragma once

#include "lib/contract/status_page.h"
#include "runtime/device/xla/execution/recompile_check.h"
#include "runtime/device/xla/pjrt/disk_cache.h"

namespace xlaunch::detail::xla {

/// One device's executables: from memory, else from the disk, else newly compiled.
class Compiler {
 public:
  Compiler(const std::shared_ptr<Client>& client, const std::filesystem::path& cache_folder);

  std::shared_ptr<Executable> executable_for(const Program& program, const Placement& placement,
                                             StatusPage& status);

 private:
  struct KeyHash {
    std::size_t operator()(const std::vector<std::int64_t>& key) const;
  };
  struct Entry {
    std::shared_ptr<Executable> executable;
    std::int64_t last_use;
  };

  std::shared_ptr<Executable> load_or_compile(const Program& program, const Placement& placement);

  std::shared_ptr<Client> client_;
  DiskCache disk_;
  std::unordered_map<std::vector<std::int64_t>, Entry, KeyHash> entries_;
  std::int64_t uses_ = 0;
  RecompileCheck recompiles_;
};

}  // namespace xlaunch::detail::xla
