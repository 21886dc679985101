#pragma once

#include <map>
#include <string>

#include "apps/common/options/rendezvous_options.h"

namespace xlaunch {

inline constexpr const char* kNoTls =
    "the launcher links no TLS library, so it reaches etcd by http only; a TLS tunnel on each "
    "node, such as stunnel, can carry that";

/// Reads --rdzv-conf into `options`, whose backend is known. Returns new values for settings, by
/// key. Throws UsageError.
std::map<std::string, std::string> read_rendezvous_conf(const FlagValue& flag,
                                                        const Settings& settings,
                                                        RendezvousOptions& options);

}  // namespace xlaunch
