// Turns a program's exception into a report and an exit code.
#include <ctime>
#include <fstream>
#include <iostream>

#include "lib/error.h"
#include "lib/json/write.h"
#include "lib/text.h"
#include "lib/utf8.h"
#include "runtime/comm/error.h"
#include "runtime/job.h"
#include "xlaunch/runtime.h"

namespace xlaunch {
namespace {

void write_torchrun_error_file(const std::string& path, const std::string& message) {
  json::Value error;
  json::Value& report = error["message"];
  report["message"] = report["extraInfo"]["py_callstack"] = repair_utf8(message);
  report["extraInfo"]["timestamp"] = concat(std::time(nullptr));
  std::ofstream(path) << json::write(error);
}

int report(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  std::string message = from_torch ? from_torch->what_without_backtrace() : error.what();
  // What libtorch says of a write to the stand-in for a partial gradient.
  if (message.find("more than one element of the written-to tensor") != std::string::npos) {
    message +=
        " If this is a stock clip_grad_norm_ or another change to a sharded or unfinished .grad(), "
        "call optimizer.clip_grad_norm() instead.";
  }
  const bool caused_by_peer = dynamic_cast<const detail::PeerError*>(&error) != nullptr;

  // Straight from the environment, as a bad variable may be the very error.
  const Environment environment = current_environment();
  const auto status_file = lookup(environment, "XLAUNCH_STATUS_FILE");
  StatusPage::attach(status_file.value_or("")).report_failure(message, caused_by_peer);
  if (const auto file = lookup(environment, "TORCHELASTIC_ERROR_FILE"); file && !status_file) {
    write_torchrun_error_file(*file, message);
  }
  // Under xlaunch, the launcher names the cause, and its echoes would only hide it.
  if (!caused_by_peer || !status_file) {
    std::cerr << concat("xlaunch: rank ", lookup(environment, "RANK").value_or("0"), ": ", message,
                        '\n');
  }
  return dynamic_cast<const UsageError*>(&error) ? kExitUsage : kExitFailure;
}

}  // namespace

int run(const std::function<void(Runtime&)>& program) {
  // It outlives the report, so that the cause is on record before the other ranks see this one go.
  std::optional<Runtime> runtime;
  try {
    runtime.emplace();
    runtime->job_->is_inside_run = true;
    program(*runtime);
    runtime->job_->finish();
    return 0;
  } catch (const detail::Preempted&) {
    return kExitPreempted;
  } catch (const std::exception& error) {
    if (runtime) {
      runtime->job_->is_over = true;
      runtime->job_->log.clear_progress();
    }
    return report(error);
  }
}

}  // namespace xlaunch
