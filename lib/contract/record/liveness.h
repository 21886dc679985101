#pragma once

#include <chrono>

#include "lib/contract/record/attempt_files.h"

// Whether the process that writes a file of the record still runs.
namespace xlaunch {

inline constexpr std::chrono::seconds kHeartbeatInterval{5};
inline constexpr std::chrono::seconds kHeartbeatTimeout{30};

/// A process of this host, for the member "process".
json::Value describe_process(pid_t pid);
/// Nothing unless this host's kernel can tell.
std::optional<bool> is_process_alive(const json::Value& process);

/// Asks the kernel if the writer is among this process's neighbours, and else goes by its
/// heartbeat.
bool is_writer_alive(const AttemptFile& file);

}  // namespace xlaunch
