#include "lib/checkpoint/store.h"

#include "lib/base/atomic_file.h"

namespace xlaunch::store {

std::shared_ptr<Store> open_store(const Location& location, const StoreOptions& /*options*/) {
  require_local_path(location);
  return make_local_store();
}

}  // namespace xlaunch::store
