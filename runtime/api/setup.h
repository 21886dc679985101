#pragma once

#include "lib/contract/worker_env.h"
#include "runtime/comm/communicator.h"

namespace xlaunch::detail {

/// What a process knows before it connects to the others.
struct Setup {
  static Setup from_environment();

  /// Both open the device, and return the group of all ranks. Collective.
  [[nodiscard]] std::shared_ptr<Communicator> connect() const;
  [[nodiscard]] std::shared_ptr<Communicator> adopt(
      const c10::intrusive_ptr<c10d::Backend>& backend, const StorePtr& store,
      c10::Device device) const;

  Settings settings;
  WorkerPlace place;
  StatusPage status;
};

}  // namespace xlaunch::detail
