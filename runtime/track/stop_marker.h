#pragma once

#include <filesystem>

namespace xlaunch::detail {

/// With no launcher, nothing else can tell Ctrl-C from a crash. From now on, a stop signal that
/// would kill this process first makes the file. A signal that is handled or ignored is left alone.
void mark_stop_signals(const std::filesystem::path& file);

}  // namespace xlaunch::detail
