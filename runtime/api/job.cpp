#include "runtime/api/job.h"

#include <iostream>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "runtime/api/failure.h"

namespace xlaunch::detail {

Job::Job(Setup given, std::shared_ptr<Communicator> all_ranks)
    : setup(std::move(given)),
      world(std::move(all_ranks)),
      engine(Layout::from_settings(setup.settings, world, setup.place.node_rank),
             setup.settings.boolean("training.drift_check")),
      record(setup.settings, setup.place.attempt, setup.status),
      log(world, record),
      step(setup.settings, engine, *batches, log, setup.status) {}

void Job::finish_programs() const {
  if (!is_over_ && getpid() == pid_ && world->device().capabilities.is_traced)
    world->device().synchronize();
}

void Job::finish(int exit_code) {
  finish_programs();
  if (std::exchange(is_over_, true) || getpid() != pid_) return;  // a forked child is no rank
  if (log.is_open()) log.flush("the end of the program");
  log.end_progress();
  if (engine.drift.has_trained()) {
    // A rank may work on alone for any time, or exit without coming here. Neither is a failure.
    world->hide_agreements();
    try {
      engine.drift.check("the end of the program", DriftCheck::Occasion::kResult);
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  step.profiler.finish();
  world->close();
  record.end(exit_code);
}

void Job::abandon() {
  is_over_ = true;
  log.end_progress();
}

void Job::exit_preempted() {
  finish(kExitPreempted);
  setup.status.report_saved();
  if (world->rank() == 0 && setup.status.path().empty())
    std::cerr << concat("xlaunch: stopping as asked; step ", step.count(), " is saved\n");
  if (is_inside_run) throw Preempted();  // NOLINT(bugprone-std-exception-baseclass)
  exit_at_once(kExitPreempted);
}

}  // namespace xlaunch::detail
