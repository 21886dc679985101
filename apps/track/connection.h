#pragma once

#include <string>

#include "lib/base/environment.h"

namespace xlaunch::track {

/// How to reach the server that MLflow's variables name.
struct Connection {
  std::string url;        // it may hold a password
  std::string shown_url;  // this does not
  std::string curl_config;
};

/// Throws UsageError for a variable that cannot be honoured.
Connection read_connection(const Environment& environment);

/// One line of curl's config file.
std::string curl_option(std::string_view name, std::string_view value);

}  // namespace xlaunch::track
