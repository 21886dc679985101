#include "lib/contract/record/liveness.h"

#include <unistd.h>

#include <csignal>
#include <fstream>

#include "lib/base/host.h"
#include "lib/base/process_tree.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch {
namespace {

/// Processes with the same text see the same pids and start times. Empty without /proc.
std::string pid_scope() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  std::error_code missing;
  const std::string pids = std::filesystem::read_symlink("/proc/self/ns/pid", missing);
  const std::string clocks = std::filesystem::read_symlink("/proc/self/ns/time", missing);
  if (boot.empty() || pids.empty() || !start_ticks(getpid())) return "";
  return std::string(trim(concat(boot, ' ', pids, ' ', clocks)));
}

}  // namespace

json::Value describe_process(pid_t pid) {
  return json::Object{{"host", repair_utf8(host_name())},
                      {"pid", pid},
                      {"start_ticks", start_ticks(pid).value_or(0)},
                      {"scope", pid_scope()}};
}

std::optional<bool> is_process_alive(const json::Value& process) {
  const std::string scope = pid_scope();
  const pid_t pid = process.value("pid", 0);
  if (scope.empty() || process.value("scope", "") != scope || pid <= 0) return std::nullopt;
  if (const auto ticks = start_ticks(pid))
    return *ticks == process.value("start_ticks", std::int64_t{0});
  // /proc may hide the processes of other users.
  const bool is_hidden = kill(pid, 0) != 0 && errno == EPERM &&
                         access(concat("/proc/", pid, "/stat").c_str(), R_OK) != 0;
  return is_hidden ? std::nullopt : std::optional(false);
}

bool is_writer_alive(const AttemptFile& file) {
  if (const auto is_alive = is_process_alive(file.content.value("process", json::Value::object())))
    return *is_alive;
  return std::chrono::duration<double>(unix_time() - file.heartbeat) < kHeartbeatTimeout;
}

}  // namespace xlaunch
