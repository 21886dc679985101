#include "runtime/torch_compat/kineto.h"

#include <ATen/ThreadLocalState.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <unistd.h>

#include <optional>
#include <stdexcept>

namespace xlaunch::detail {
namespace {

/// Tells our trace from one of the program's, which newer versions start in its place.
constexpr const char* kTraceId = "xlaunch";

}  // namespace

KinetoRecording::KinetoRecording(bool with_cuda)
    : thread_(at::RecordFunction::currentThreadId()), pid_(getpid()) {
  namespace profiler = torch::autograd::profiler;
  // Asked first, as preparing another trace would cancel the program's.
  if (profiler::profilerEnabled() || profiler::isProfilerEnabledInMainThread())
    throw std::runtime_error("the program is running that profiler itself");
  profiler::ProfilerConfig config(profiler::ProfilerState::KINETO);
  config.trace_id = kTraceId;
  std::set activities{profiler::ActivityType::CPU};
  if (with_cuda) activities.insert(profiler::ActivityType::CUDA);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  starter_ = std::make_unique<at::ThreadLocalState>();
}

KinetoRecording::~KinetoRecording() {
  try {
    if (starter_ && getpid() == pid_) stop();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody wants the result
  }
}

std::vector<KinetoActivity> KinetoRecording::stop() {
  namespace profiler = torch::autograd::profiler;
  const auto starter = std::move(starter_);
  std::optional<at::ThreadLocalStateGuard> as_starter;
  if (at::RecordFunction::currentThreadId() != thread_) as_starter.emplace(*starter);
  if (!profiler::profilerEnabled() || profiler::getProfilerConfig().trace_id != kTraceId)
    throw std::runtime_error("the program has taken that profiler over");
  const auto result = profiler::disableProfiler();
  std::vector<KinetoActivity> activities;
  activities.reserve(result->events().size());
  for (const auto& event : result->events()) {
    activities.push_back({event.name(), event.deviceType() == c10::kCUDA, event.deviceResourceId(),
                          static_cast<std::int64_t>(event.startNs()) / 1000,
                          static_cast<std::int64_t>(event.startNs() + event.durationNs()) / 1000});
  }
  return activities;
}

}  // namespace xlaunch::detail
