#pragma once

#include <array>
#include <deque>

#include "runtime/comm/error.h"
#include "runtime/device.h"
#include "runtime/parallel/registry.h"

namespace xlaunch::detail {

/// Compares what must be equal on all ranks, and throws DriftError on all of them if it is not.
///
/// Update counts, rates and the batch ride on every exchange of the engine's, as one hash. Weights
/// are compared by fingerprint: all of them on a schedule that thins out, and those that the
/// program has changed at once. A GPU's fingerprints are read two updates later.
class DriftCheck {
 public:
  /// What a rank brings to an exchange.
  using Ballot = std::array<double, 2>;
  enum class Occasion : std::uint8_t {
    kCheckpoint,
    /// No training follows, so what rank 0 alone has changed since, say to export it, may differ.
    kResult
  };

  DriftCheck(Registry& registry, bool is_wanted);

  /// Returns its number, for `note_update`.
  std::size_t add_optimizer();
  /// Before the update, with the rates that it will use.
  void note_update(std::size_t optimizer, std::int64_t updates, std::vector<double> rates);
  /// After it, so that its own changes are not taken for the program's.
  void note_updated(const Window& window) const;
  void note_step(std::int64_t step) { step_ = step; }
  /// The ranks have loaded this step, so they agree at it, and the schedule starts again.
  void note_resumed();
  void note_batch(std::int64_t epoch, std::int64_t first_sample) { batch_ = {epoch, first_sample}; }
  /// A loss depends on this many tensors that are not prepared.
  void note_unprepared_leaves(std::size_t count);
  /// Whether a forward pass should bring `ParameterSet::unprepared` up to date.
  [[nodiscard]] bool wants_unprepared() const;

  [[nodiscard]] Ballot ballot();
  /// Acts on the ballots, which start at `first`. Collective.
  void follow_up(const Tally& tally, std::size_t first, bool closes_update);
  /// An exchange of its own, before a sharded update overwrites any difference. Collective.
  void meet(std::string_view action);
  /// Compares everything now. Collective.
  void check(std::string_view action, Occasion occasion);
  /// Whether the ranks have trained together, so that there is a result to check.
  [[nodiscard]] bool has_trained() const { return is_on_ && has_trained_; }

 private:
  struct OptimizerProgress {
    std::int64_t updates = 0;
    std::vector<double> rates;
  };
  /// Fingerprints of the ranks with the same `holder` must be equal.
  struct Sample {
    std::int64_t step;
    bool is_complete;
    int holder;
    std::vector<std::string> names;
    LateTensor fingerprints;
  };

  bool notice_edits();
  /// For each parameter: 0 if no rank has changed it, 1 if rank 0 alone has, and otherwise 2.
  [[nodiscard]] std::vector<std::uint8_t> share_edits(bool Parameter::* flag) const;
  void take_samples(const std::vector<std::uint8_t>& edited, bool is_complete,
                    const std::vector<std::uint8_t>& excused = {});
  void compare_samples(bool waits);
  void compare(const Sample& sample);
  void compare_progress(const Tally& tally, std::size_t first);
  [[noreturn]] void fail(const std::string& what, const std::vector<std::string>& by_rank,
                         std::int64_t step, std::int64_t agreed_at, std::string_view causes);

  Registry& registry_;
  const Communicator& world_;
  bool is_on_;
  bool has_trained_ = false;

  std::int64_t step_ = 0;
  std::vector<OptimizerProgress> optimizers_;
  std::array<std::int64_t, 2> batch_{-1, -1};
  std::int64_t progress_agreed_at_ = 0;

  std::int64_t passes_ = 0;  // that closed an update
  std::size_t most_unprepared_leaves_ = 0;
  int passes_to_look_ = 0;
  std::deque<Sample> samples_;
  std::int64_t weights_agreed_at_ = 0;
};

class DriftError : public MismatchError {
 public:
  using MismatchError::MismatchError;
};

}  // namespace xlaunch::detail
