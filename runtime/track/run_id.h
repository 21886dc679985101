#pragma once

#include "lib/contract/record/attempt_files.h"

namespace xlaunch::detail {

/// The id for an attempt that no checkpoint has given one: that of the folder's last run if it
/// continues that, or else a new one. `own` is its record so far.
std::string choose_run_id(const std::filesystem::path& attempt_folder, const json::Value& own,
                          bool continues_log);

}  // namespace xlaunch::detail
