#include "runtime/profile/profiler.h"

#include <ATen/core/grad_mode.h>

#include <iostream>

#include "lib/base/text.h"
#include "runtime/comm/error.h"
#include "runtime/profile/recording.h"

namespace xlaunch::detail {

Profiler::Profiler(const Settings& settings, Communicator& world, MetricLog& log)
    : world_(world),
      log_(log),
      state_(settings.text("training.profile") == "off" ? State::kOff : State::kBeforeTraining),
      given_(NumberRange::parse(settings.text("training.profile"))) {}

Profiler::~Profiler() = default;

NumberRange Profiler::wanted() const {
  constexpr std::int64_t kWarmUp = 5;
  constexpr std::int64_t kUpdates = 5;
  return given_.value_or(
      NumberRange{count_at_start_ + kWarmUp + 1, count_at_start_ + kWarmUp + kUpdates});
}

void Profiler::say(const std::string& message) {
  if (world_.rank() != 0) return;
  std::cerr << concat("xlaunch: ", trim(message), '\n');
}

void Profiler::note_resumed(std::int64_t count) {
  if (state_ == State::kOff) return;
  recording_.reset();
  state_ = State::kBeforeTraining;
  count_at_start_ = count_ = count;
}

void Profiler::begin_if_training() {
  if (at::GradMode::is_enabled()) begin_attempt();
}

void Profiler::begin_attempt() {
  state_ = State::kTraining;
  if (count_ >= wanted().last) {
    state_ = State::kOff;
    say(concat("there is no profile of updates ", wanted().text(),
               ", as the run resumes after update ", count_,
               "; give a later range, or --profile alone."));
  } else if (count_ + 1 >= wanted().first) {
    start_recording();
  }
}

void Profiler::start_recording() {
  // Said now, as a rank that is killed says nothing.
  say(concat("profiling up to update ", wanted().last,
             "; there is no trace if the run fails before that has ended."));
  recording_ = std::make_unique<ProfileRecording>(world_, wanted());
}

void Profiler::advance(std::int64_t count, bool ends_step) {
  if (state_ == State::kBeforeTraining) begin_attempt();
  if (state_ == State::kOff) return;
  count_ = count;
  if (recording_) {
    recording_->end_part_of(count);
    if (count > wanted().last || (count == wanted().last && ends_step)) collect();
  } else if (count + 1 >= wanted().first) {
    start_recording();
    // Or the time that the profiler takes to start would count as a wait in the first update.
    world_.agree("the start of the profile");
    recording_->skip_to_now();
  }
}

void Profiler::collect() {
  state_ = State::kOff;
  const auto recording = std::move(recording_);
  say(recording->collect(log_.file().parent_path()));
}

void Profiler::finish() {
  if (state_ == State::kOff) return;
  const std::string ending = concat("the run ends after update ", count_);
  if (!recording_ || !recording_->updates()) {
    state_ = State::kOff;
    recording_.reset();
    if (count_ == count_at_start_) {
      say("there is no profile, as this attempt has counted no update; only step() on the "
          "optimizer that runtime.prepare() returned counts.");
    } else {
      say(concat("there is no profile of updates ", wanted().text(), ", as ", ending,
                 "; give an earlier range."));
    }
    return;
  }
  if (count_ < wanted().last) say(ending + ", so the profile does too.");
  world_.hide_agreements();  // a rank may work on alone for any time, or exit without coming here
  try {
    collect();
  } catch (const PeerError&) {
    say("there is no profile, as a rank has left without giving its part; give a range that ends "
        "before the run does.");
  }
}

std::string Profiler::advice_on_failure(const std::string& error) const {
  if (!recording_) return "";
  // Kineto starts a second trace in place of the first; without it, libtorch refuses.
  if (error.find("Profiler is already enabled") != std::string::npos)
    return "\n--profile is running libtorch's profiler; leave it out, or the program's own.";
  const auto recorded = recording_->updates();
  return concat("\nThere is no profile, as the run has failed inside its range",
                recorded ? concat("; --profile ", recorded->text(), " ends before that.") : ".");
}

}  // namespace xlaunch::detail
