#pragma once

#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// A TCP port kept for rank 0. It is bound but not listened on: the system then gives it to no one
/// else, while rank 0 can still bind it with SO_REUSEADDR.
class ReservedPort {
 public:
  static ReservedPort any_free();
  /// Throws UsageError when a server or another job has it.
  static ReservedPort exactly(int number);

  [[nodiscard]] int number() const { return number_; }

 private:
  ReservedPort();
  bool claim();

  FileDescriptor socket_;
  FileDescriptor claim_;
  int number_ = 0;
};

}  // namespace xlaunch
