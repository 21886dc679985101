#include "runtime/torch_compat/versions.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/version.h>

namespace xlaunch::detail {

std::map<std::string, std::string> library_versions() {
#ifdef __clang__
  const std::string compiler = __VERSION__;
#else
  const std::string compiler = "GCC " __VERSION__;
#endif
  std::map<std::string, std::string> versions{{"libtorch", TORCH_VERSION}, {"compiler", compiler}};
  if (const auto& cuda = at::detail::getCUDAHooks(); cuda.hasCUDART()) {
    const long number = cuda.versionCUDART();
    versions["cuda"] = std::to_string(number / 1000) + '.' + std::to_string(number % 1000 / 10);
  }
  return versions;
}

}  // namespace xlaunch::detail
