#include "lib/base/error.h"
#include "lib/base/stack/throw_probe.h"
#include "runtime/api/failure.h"
#include "runtime/api/job.h"
#include "runtime/api/stacks.h"
#include "xlaunch/runtime.h"

namespace xlaunch {

int run(const std::function<void(Runtime&)>& program) {
  // It outlives the report, so that the cause is on record before the other ranks see this one go.
  std::optional<Runtime> runtime;
  try {
    runtime.emplace();
    runtime->job_->is_inside_run = true;
    program(*runtime);
    runtime->job_->finish();
    return 0;
  } catch (const ThrowProbe&) {
    return kExitFailure;  // it matches nothing
  } catch (const detail::Preempted&) {
    return kExitPreempted;
  } catch (const std::exception& error) {
    if (runtime) runtime->job_->abandon();
    detail::report_failure(error, runtime ? runtime->job_.get() : nullptr);
    // What fails in the runtime's own start is no fault of the program's code.
    if (runtime) detail::report_stack_of(error);
    return dynamic_cast<const UsageError*>(&error) ? kExitUsage : kExitFailure;
  }
}

}  // namespace xlaunch
