#pragma once

#include <filesystem>

namespace xlaunch {

/// Throws UsageError for a URL such as s3://bucket/run, which the file system would take for a
/// folder named "s3:". Call it before the path is made absolute or normal.
void require_local_path(const std::filesystem::path& path);

}  // namespace xlaunch
