#include "lib/contract/record/attempt_writer.h"

#include <sys/stat.h>

#include <array>
#include <fstream>

#include "lib/base/atomic_file.h"
#include "lib/base/background.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"
#include "lib/contract/record/liveness.h"

namespace xlaunch {
namespace {

/// A member on each line.
std::string spell_attempt(const json::Value& content) {
  std::vector<std::string> lines;
  for (const auto& [key, value] : content.items())
    lines.push_back(concat("  ", json::write(key), ": ", json::write(value)));
  return concat("{\n", join(lines, ",\n"), "\n}\n");
}

/// By this host's clock, which agrees with a reader's more often than a file server's does.
void stamp_heartbeat(int folder, const std::filesystem::path& name) {
  std::array<timespec, 2> times{{{.tv_nsec = UTIME_OMIT}}};
  clock_gettime(CLOCK_REALTIME, &times[1]);
  // Only a file's owner may choose its time, and a server may have given it another.
  if (utimensat(folder, name.c_str(), times.data(), 0) != 0)
    utimensat(folder, name.c_str(), nullptr, 0);
}

}  // namespace

json::Value describe_writer(const Settings& settings, bool is_rank, const Redactor& redactor) {
  std::error_code deleted;
  json::Value content = json::Object{
      {"version", kRunRecordVersion},
      {"command", redactor.command(current_command())},
      {"working_folder", redactor.text(std::filesystem::current_path(deleted).native())},
      {"process", describe_process(getpid())}};
  for (const SettingSpec& spec : settings_table()) {
    if (spec.for_runtime || !is_rank)
      content["settings"][std::string(spec.key)] = redactor.text(settings.text(spec.key));
  }
  content["versions"][is_rank ? "xlaunch" : "launcher"] = XLAUNCH_VERSION;
  if (std::string driver; std::getline(std::ifstream("/proc/driver/nvidia/version"), driver))
    content["versions"]["driver"] = redactor.text(driver);
  const Environment environment = current_environment();
  for (const char* name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"}) {
    if (const auto job = lookup(environment, name))
      content.emplace("scheduler_job", redactor.text(*job));
  }
  return content;
}

void describe_attempt(const JobAttempt& attempt, json::Value& content) {
  content["start_time"] = unix_time();
  if (attempt.job.empty()) return;
  content["job"] = repair_utf8(attempt.job);
  content["generation"] = attempt.generation;
}

json::Value attempt_end(const char* state, int exit_code, const std::string& failure) {
  return json::Object{
      {"time", unix_time()}, {"state", state}, {"exit_code", exit_code}, {"failure", failure}};
}

AttemptWriter::AttemptWriter(std::filesystem::path file)
    : file_(std::move(file)),
      folder_(checked(open(file_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                      "cannot open its folder")) {
  FileDescriptor folder(checked(fcntl(folder_.get(), F_DUPFD_CLOEXEC, 0), "cannot open a file"));
  run_in_background(
      [folder = std::move(folder), name = file_.filename(), end = heartbeat_end_.get_future()] {
        while (end.wait_for(kHeartbeatInterval) == std::future_status::timeout)
          stamp_heartbeat(folder.get(), name);
      });
}

void AttemptWriter::write(const json::Value& content) const {
  // If the run's folder was deleted, one with this name is another run's.
  struct stat ours{};
  struct stat named{};
  if (fstat(folder_.get(), &ours) != 0 || stat(file_.parent_path().c_str(), &named) != 0 ||
      ours.st_ino != named.st_ino) {
    throw std::system_error(ENOENT, std::generic_category(), "cannot write " + file_.string());
  }
  replace_file(file_, spell_attempt(content));
  stamp_heartbeat(folder_.get(), file_.filename());
}

}  // namespace xlaunch
