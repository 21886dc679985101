#pragma once

#include <span>
#include <string>
#include <string_view>

namespace xlaunch::detail::xla {

/// A serialized xla.CompileOptionsProto, for one replica on each of the devices with these ids.
std::string compile_options(std::span<const int> replicas, std::string_view platform);

}  // namespace xlaunch::detail::xla
