#pragma once

#include "runtime/comm/store.h"

namespace xlaunch::detail {

/// The ranks of one group, and the store through which they talk before they have a backend.
struct Rendezvous {
  /// Rank 0's text.
  [[nodiscard]] std::string broadcast(const std::string& key, const std::string& text) const;
  /// Waits for every rank, and returns the text of one that gave any, or "".
  [[nodiscard]] std::string any_text(const std::string& key, const std::string& text) const;

  StorePtr store;
  int rank;
  int size;
  std::chrono::milliseconds timeout;
};

}  // namespace xlaunch::detail
