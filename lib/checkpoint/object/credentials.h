#pragma once

#include "lib/base/environment.h"
#include "lib/checkpoint/object/bucket_url.h"

namespace xlaunch::store {

/// The user's variables, with each cloud's usual ones put into rclone's terms. Of rclone's own,
/// only those for a backend, the bandwidth and certificates stay: others could make it skip a
/// write.
Environment rclone_environment(Cloud cloud, const Environment& given);

/// Where the credentials and the endpoint come from, for a message.
std::string_view credentials_advice(Cloud cloud);

/// One short line of rclone's message, with no secret of `environment`, and only the host of a URL.
std::string without_secrets(std::string message, const Environment& environment);

}  // namespace xlaunch::store
