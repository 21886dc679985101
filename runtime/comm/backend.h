#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>
#include <string>

#include "runtime/comm/shm/segment.h"
#include "runtime/comm/store.h"

namespace c10d {
class Backend;
}

// One factory for each backend. c10d's headers are slow to compile, so they stay behind this one.
namespace xlaunch::detail {

using BackendHandle = std::shared_ptr<const c10::intrusive_ptr<c10d::Backend>>;

template <typename Backend>
BackendHandle share(c10::intrusive_ptr<Backend> backend) {
  return std::make_shared<c10::intrusive_ptr<c10d::Backend>>(std::move(backend));
}

/// For waits that the launcher ends. Its clock, unlike Gloo's and NCCL's, stops under Ctrl-Z.
inline constexpr std::chrono::milliseconds kEndlessTimeout = std::chrono::years(10);

/// The ranks of one group, and where they meet.
struct Rendezvous {
  StorePtr store;
  int rank;
  int size;
  std::chrono::milliseconds timeout;
};

BackendHandle make_shm_backend(std::unique_ptr<shm::Segment> segment,
                               std::chrono::milliseconds timeout);

/// Listens on GLOO_SOCKET_IFNAME if that is set, else on `address`, else where Gloo chooses.
BackendHandle make_gloo_backend(const Rendezvous& rendezvous, const std::string& address);

/// Reduces within each host through `on_host`, and between hosts through `leaders`, which only each
/// host's first rank has. Other calls go through `all`.
BackendHandle make_two_level_backend(BackendHandle all, BackendHandle on_host,
                                     BackendHandle leaders);

/// Throws UsageError in a build without NCCL.
BackendHandle make_nccl_backend(const Rendezvous& rendezvous, c10::Device device);

}  // namespace xlaunch::detail
