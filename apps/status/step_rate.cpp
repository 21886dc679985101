#include "apps/status/step_rate.h"

#include <cmath>
#include <ranges>

namespace xlaunch::status {
namespace {

constexpr double kSecondsBetweenSamples = 0.25;
constexpr double kWindowSeconds = 60;
constexpr int kFewestSamples = 5;  // for a run that logs seldom
constexpr std::size_t kMostSamples = 256;

}  // namespace

void StepRate::add(std::int64_t step, double time) {
  if (step < latest_.step || time < latest_.time) samples_.clear();
  latest_ = {step, time};
  if (!samples_.empty() &&
      (step == samples_.back().step || time < samples_.back().time + kSecondsBetweenSamples))
    return;
  samples_.push_back(latest_);
  if (samples_.size() > kMostSamples) samples_.pop_front();
}

std::optional<double> StepRate::measure(double since) const {
  Sample first = latest_;
  int count = 0;
  for (const Sample& sample : samples_ | std::views::reverse) {
    const bool is_old = sample.time < latest_.time - kWindowSeconds;
    if (sample.time < since || (++count > kFewestSamples && is_old)) break;
    first = sample;
  }
  if (first.step == latest_.step || first.time == latest_.time) return std::nullopt;
  const double rate = static_cast<double>(latest_.step - first.step) / (latest_.time - first.time);
  return std::isnormal(rate) ? std::optional(rate) : std::nullopt;
}

}  // namespace xlaunch::status
