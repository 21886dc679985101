#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace xlaunch::detail::xla {

/// What this process's devices have done.
struct Statistics {
  std::int64_t programs_compiled = 0;
  std::int64_t programs_loaded = 0;  // from the disk cache
  std::int64_t launches = 0;
  std::map<std::string, std::int64_t> host_operators;
};
Statistics statistics();

/// For tests that need no runtime: the plugin's first device, with no disk cache.
c10::Device start_alone(const std::filesystem::path& plugin);

}  // namespace xlaunch::detail::xla
