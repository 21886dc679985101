#pragma once

#include <string>
#include <string_view>

namespace xlaunch::track {

/// The name itself if MLflow takes it for a metric, a param or a tag. Otherwise "_" replaces what
/// it refuses, and a checksum at the end keeps different names apart.
std::string mlflow_name(std::string_view name);

/// Valid UTF-8, and cut to what MLflow takes for the value of a param or a tag.
std::string mlflow_text(std::string_view text);

/// Eight hexadecimal digits.
std::string checksum_text(std::string_view text);

}  // namespace xlaunch::track
