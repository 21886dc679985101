#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "apps/common/options/command_line.h"
#include "lib/contract/worker_env.h"

namespace xlaunch {

/// A value of --redirects or --tee: a bit mask of 1 for stdout and 2 for stderr.
struct StreamChoice {
  int for_every_rank = 0;
  std::map<int, int> by_local_rank;

  [[nodiscard]] bool has(int local_rank, int stream) const;
  [[nodiscard]] bool is_empty() const;
};

/// Where one stream of one rank goes.
struct Route {
  bool is_shown = true;
  bool is_logged = false;
  std::string prefix;
};

struct OutputOptions {
  std::optional<std::string> prefix_template;
  std::optional<std::set<int>> shown_local_ranks;
  std::optional<std::filesystem::path> log_dir;
  StreamChoice redirects;
  StreamChoice tee;
  bool reports_once = false;  // what concerns all nodes is left to node 0

  [[nodiscard]] bool writes_files() const;
  /// `stream` is STDOUT_FILENO or STDERR_FILENO.
  [[nodiscard]] Route route(const WorkerPlace& place, int stream, std::string_view host) const;
};

OutputOptions read_output_options(const CommandLine& line, const Environment& environment);

}  // namespace xlaunch
