#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/slurm/directives.h"
#include "lib/contract/settings.h"

namespace xlaunch::slurm {

inline constexpr std::array<std::string_view, 6> kDecidedBySlurm = {
    "cluster.node_rank", "cluster.master_addr", "cluster.hosts",
    "cluster.hostfile",  "cluster.ssh_command", "cluster.export"};

/// A file that the job compares with what it was at submission.
struct WatchedFile {
  std::string name;
  bool is_on_path = false;
  std::string checksum;  // as `cksum` prints it
};

/// What one task of a job array runs, and where it reports.
struct ArrayTask {
  std::vector<std::string> flags;
  std::vector<std::string> program;
  std::filesystem::path log;        // appended to
  std::filesystem::path exit_file;  // gets the exit code
};

/// All that goes into a job's script.
struct BatchJob {
  std::vector<Directive> directives;
  std::filesystem::path folder;      // where it runs
  std::filesystem::path log_folder;  // as given to make_directives
  Settings settings;
  std::filesystem::path launcher;  // the xlaunch program
  std::vector<std::string> flags;  // of `xlaunch run`, each one word
  std::vector<std::string> program;
  std::optional<WatchedFile> watched;
  std::vector<ArrayTask> tasks;  // by index; they take the place of `flags` and `program`
};

/// A pure function. The script needs no other file, so it can also be given to sbatch by hand.
std::string job_script(const BatchJob& job);

}  // namespace xlaunch::slurm
