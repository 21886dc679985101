#pragma once

#include <memory>

#include "lib/contract/settings.h"
#include "runtime/track/metric_log.h"

namespace xlaunch::detail {

class ProfileRecording;

/// Decides when `training.profile` records, and says why when there is no profile. An update lasts
/// from the end of the one before, which is where all ranks are in step.
class Profiler {
 public:
  Profiler(const Settings& settings, Communicator& world, MetricLog& log);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Before a batch or a pass, as the first update of an attempt has none before it.
  void note_training() {
    if (state_ == State::kBeforeTraining) [[unlikely]]
      begin_if_training();
  }
  /// After an optimizer's update. Unless it `ends_step`, another's may follow under the same count.
  /// Collective.
  void note_update(std::int64_t count, bool ends_step) {
    if (state_ != State::kOff) [[unlikely]]
      advance(count, ends_step);
  }
  void note_resumed(std::int64_t count);
  /// At the end of a good run, with what there is by then. Collective.
  void finish();
  /// To go after the error that ends the run; empty if no profile is lost by it.
  [[nodiscard]] std::string advice_on_failure(const std::string& error) const;

 private:
  enum class State : std::uint8_t { kOff, kBeforeTraining, kTraining };

  [[nodiscard]] NumberRange wanted() const;
  void begin_if_training();
  void begin_attempt();
  void advance(std::int64_t count, bool ends_step);
  void start_recording();
  void collect();
  void say(const std::string& message);

  Communicator& world_;
  MetricLog& log_;
  State state_;
  std::optional<NumberRange> given_;
  std::int64_t count_at_start_ = 0;
  std::int64_t count_ = 0;
  std::unique_ptr<ProfileRecording> recording_;
};

}  // namespace xlaunch::detail
