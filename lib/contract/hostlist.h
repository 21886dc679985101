#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// SLURM's short forms for lists. Both functions throw UsageError, opened by `origin`.
namespace xlaunch {

inline constexpr std::size_t kMostHosts = 65536;

/// "c[042-043,045],d" is c042, c043, c045 and d, in the order written.
std::vector<std::string> expand_hostlist(std::string_view list, std::string_view origin);

/// "2(x3),1" is 2, 2, 2 and 1.
std::vector<int> expand_counts(std::string_view list, std::string_view origin);

}  // namespace xlaunch
