#include "runtime/api/stacks.h"

#include "lib/base/error.h"
#include "lib/base/stack/stack_reports.h"
#include "lib/base/stack/throw_probe.h"
#include "runtime/comm/error.h"
#include "runtime/parallel/drift_check.h"

namespace xlaunch::detail {
namespace {

/// A bad setting, a lost peer and a drift have their cause elsewhere.
bool is_explained_by_stack(const std::exception& error) {
  return dynamic_cast<const UsageError*>(&error) == nullptr &&
         dynamic_cast<const PeerError*>(&error) == nullptr &&
         dynamic_cast<const DriftError*>(&error) == nullptr && !nccl_blames_peer(error.what());
}

}  // namespace

void report_stacks(StatusPage& status, int rank) {
  status.report_sampled_thread(start_stack_reports(status.stack_file(), rank));
  // An uncaught exception aborts before any frame is unwound, so it is reported as a crash.
  static const std::terminate_handler earlier = std::set_terminate([] {
    try {
      if (const auto thrown = std::current_exception()) std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      if (!is_explained_by_stack(error)) omit_crash_stack();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the earlier handler names its type
    }
    earlier();
  });
}

void report_stack_of(const std::exception& error) {
  if (is_explained_by_stack(error)) report_thrown_stack(stack_of_throw());
}

}  // namespace xlaunch::detail
