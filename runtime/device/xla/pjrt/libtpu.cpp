#include "runtime/device/xla/pjrt/libtpu.h"

#include "lib/base/error.h"

namespace xlaunch::detail::xla {

std::filesystem::path find_libtpu(const Environment& environment) {
  for (const std::string_view variable : {"TPU_LIBRARY_PATH", "PTXLA_TPU_LIBRARY_PATH"}) {
    if (const auto path = lookup(environment, variable)) return *path;
  }
  throw UsageError("libtpu was not found; set TPU_LIBRARY_PATH to libtpu.so");
}

}  // namespace xlaunch::detail::xla
