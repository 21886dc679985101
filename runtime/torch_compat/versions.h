#pragma once

#include <map>
#include <string>

namespace xlaunch::detail {

/// Those of libtorch, of the compiler, and of CUDA if libtorch has it.
std::map<std::string, std::string> library_versions();

}  // namespace xlaunch::detail
