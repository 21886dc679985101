#include "lib/checkpoint/object/rclone_server.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "lib/base/error.h"
#include "lib/base/find_program.h"
#include "lib/base/text.h"
#include "lib/checkpoint/object/credentials.h"

namespace xlaunch::store {
namespace {

constexpr std::chrono::milliseconds kStartInterval{5};
constexpr std::chrono::minutes kLongestStart{2};
constexpr std::array kSignalsFromOutside = {SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};

std::vector<std::string> rclone_command(const std::filesystem::path& program) {
  return {program, "rcd", "--rc-addr=unix:///proc/self/fd/3/socket", "--rc-no-auth", "--rc-serve",
          "--config=", "--log-level=CRITICAL",
          // rclone tries until the caller hangs up.
          "--rc-server-read-timeout=0", "--rc-server-write-timeout=0", "--low-level-retries=1000",
          "--contimeout=15s", "--timeout=60s",
          // The manifest has checksums. A large file's parts are read from the disk as they go.
          "--ignore-checksum", "--no-check-dest", "--local-no-check-updated", "--buffer-size=0",
          "--multi-thread-cutoff=32Mi"};
}

}  // namespace

RcloneServer::RcloneServer(Environment environment, Priority priority)
    : program_(find_program("rclone").value_or("")),
      environment_(std::move(environment)),
      priority_(priority) {
  if (!program_.empty()) return;
  throw UsageError(
      "object stores need rclone, which is neither beside this program nor on PATH; install it, "
      "as with `conda install -c conda-forge rclone`");
}

FileDescriptor RcloneServer::try_to_connect() const {
  FileDescriptor connection(checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                    "cannot make a socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  concat("/proc/self/fd/", open_folder_.get(), "/socket")
      .copy(address.sun_path, sizeof address.sun_path - 1);
  if (::connect(connection.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0)
    connection.close();
  return connection;
}

FileDescriptor RcloneServer::connect() {
  const std::scoped_lock lock(mutex_);
  FileDescriptor connection = process_ ? try_to_connect() : FileDescriptor();
  return connection.is_open() ? std::move(connection) : start();
}

FileDescriptor RcloneServer::start() {
  process_.reset();
  open_folder_ = FileDescriptor(
      checked(open(folder_.emplace().path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
              "cannot open the folder of rclone's socket"));
  const FileDescriptor input = memory_file("");
  const FileDescriptor log = memory_file("");
  TiedProcess& process =
      process_.emplace(rclone_command(program_), environment_,
                       std::vector{input.get(), log.get(), log.get(), open_folder_.get()});
  for (auto tries = kLongestStart / kStartInterval; tries > 0 && !process.exit_code(); --tries) {
    if (FileDescriptor connection = try_to_connect(); connection.is_open()) {
      // By its group, which reaches every thread.
      if (priority_ == Priority::kLowest) setpriority(PRIO_PGRP, process.pid(), PRIO_MAX);
      return connection;
    }
    std::this_thread::sleep_for(kStartInterval);
  }
  const int signal = process.exit_code().value_or(0) - 128;
  if (std::ranges::count(kSignalsFromOutside, signal) > 0) return {};
  std::string said(4096, '\0');
  said.resize(std::max<ssize_t>(pread(log.get(), said.data(), said.size(), 0), 0));
  throw std::system_error(std::make_error_code(std::errc::io_error),
                          concat(program_.string(), " did not start (xlaunch is tested with ",
                                 "rclone 1.73): ", without_secrets(said, environment_)));
}

}  // namespace xlaunch::store
