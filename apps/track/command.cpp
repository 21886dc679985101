#include "apps/common/commands/commands.h"

#include <CLI/CLI.hpp>
#include <thread>

#include "apps/common/commands/parse_arguments.h"
#include "apps/common/process/clock.h"
#include "apps/common/runs/find_runs.h"
#include "apps/track/follower.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"

namespace xlaunch {
namespace track {
namespace {

constexpr Seconds kPollInterval{1};
constexpr Seconds kLongestBackoff{30};

class Tracker {
 public:
  Tracker(std::filesystem::path folder, const Server& server, bool is_watching)
      : folder_(std::move(folder)), destination_{.server = server, .is_watching = is_watching} {}

  void follow() {
    for (Seconds backoff{0};;) {
      try {
        const Backlog backlog = advance();
        if (std::exchange(backoff, {}) != Seconds()) say(server_url() + " answers again");
        if (backlog == Backlog::kEnded && !destination_.is_watching) return;
        if (backlog != Backlog::kHasMore) std::this_thread::sleep_for(kPollInterval);
      } catch (const Outage& outage) {
        if (backoff == Seconds()) {
          say(concat(server_url(), " does not answer (", outage.what(),
                     "); nothing is lost, and it is tried until it does"));
        }
        backoff = std::clamp(backoff * 1.5, kPollInterval, kLongestBackoff);
        std::this_thread::sleep_for(backoff);
      }
    }
  }

 private:
  Backlog advance() {
    // Before there is a run, so that a refusal shows at once.
    if (destination_.experiment.empty())
      destination_.experiment = destination_.server.find_experiment();
    Backlog backlog = is_sweep_running(folder_) ? Backlog::kMayGrow : Backlog::kNoRunYet;
    for (const std::filesystem::path& run : find_runs(folder_).folders) {
      if (!std::filesystem::is_directory(run)) continue;
      Follower& follower = followers_.try_emplace(run, run, destination_, queue_).first->second;
      backlog = std::max(backlog, follower.advance());
    }
    if (backlog == Backlog::kNoRunYet && !std::exchange(has_waited_, true))
      say("waiting for a run in " + folder_.string());
    return backlog;
  }

  [[nodiscard]] const std::string& server_url() const { return destination_.server.url(); }

  std::filesystem::path folder_;
  Destination destination_;
  slurm::QueueCache queue_;
  std::map<std::filesystem::path, Follower> followers_;
  bool has_waited_ = false;
};

}  // namespace
}  // namespace track

int track_command(const std::vector<std::string>& arguments) {
  std::string folder;
  bool is_watching = false;
  CLI::App app(
      "Sends a run, or each run of a sweep, to the MLflow server that MLFLOW_TRACKING_URI names. "
      "It ends when the run has ended and all is sent.",
      "xlaunch track");
  app.add_option("DIR", folder, "The folder of a run or a sweep; it need not exist yet")
      ->required();
  app.add_flag("--watch", is_watching, "Never end, and so follow resumes and later runs too");
  if (!parse_arguments(app, arguments)) return 0;
  require_local_path(folder);
  if (folder.empty() || (std::filesystem::exists(folder) && !std::filesystem::is_directory(folder)))
    throw UsageError(concat(quote(folder), " is no folder; name the one that holds metrics.jsonl"));

  const track::Server server(current_environment());
  const auto not_mlflow = [&](const std::exception& error) {
    return track::Refusal(
        concat(server.url(), " does not answer as MLflow does (", error.what(), ')'));
  };
  try {
    track::Tracker(folder, server, is_watching).follow();
  } catch (const json::Error& error) {
    throw not_mlflow(error);
  } catch (const json::Value::exception& error) {
    throw not_mlflow(error);
  }
  return 0;
}

}  // namespace xlaunch
