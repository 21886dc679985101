#pragma once

#include <array>
#include <list>

#include "runtime/parallel/bucket.h"
#include "runtime/torch_compat/dispatch_hook.h"

namespace xlaunch::detail {

/// Decides which buckets of sharded parameters (units) are whole at each moment.
///
/// C++ modules have no hooks, so it watches operators (dispatch_hook.h). When one is about to read
/// a unit, that unit is gathered, so is the one that came next last time, and the others are freed.
class ParameterGatherer {
 public:
  enum class Phase : std::uint8_t { kForward, kBackward };

  struct Unit : StorageOwner {
    Unit(ParameterGatherer& owner, Bucket& weights) : gatherer(&owner), bucket(&weights) {}
    void pin(const c10::Storage& storage, bool is_written) override;
    void unpin() override { --pins; }
    void note_cast(const at::Tensor& source, const at::Tensor& cast) override;
    void explain(const at::Tensor& tensor, const c10::Error& error) const override;

    /// Autocast's copy of a parameter, which autograd keeps. Freed and refilled with the unit.
    struct Cast {
      WeakStorage storage;
      at::Tensor source;
      at::ScalarType type;
      std::vector<std::int64_t> strides;
    };
    ParameterGatherer* gatherer;
    Bucket* bucket;
    Pending all_gather;
    int pins = 0;
    bool is_changed = false;
    std::array<Unit*, 2> successor{};  // by phase
    std::vector<Cast> casts;
  };

  explicit ParameterGatherer(std::shared_ptr<Communicator> shards) : shards_(std::move(shards)) {}

  /// Frees the bucket's weights, and gathers them on demand from now on.
  void manage(Bucket& bucket);
  void forget(const Bucket& bucket);

  /// Operators in this scope find their parameters whole. Nothing stays once the outermost ends.
  Scope gather_on_use(Phase phase);

  /// These buckets stay whole through the scope, and keep any changes. Collective.
  Scope keep_whole(const std::vector<Bucket*>& buckets);
  /// Throws inside either scope, where a change to the shards would go unseen or be overwritten.
  void require_sharded(std::string_view action) const;

  /// If set, it gets each parameter that may have changed, while that is still whole.
  std::function<void(Parameter&)> before_resharding;

  /// Calls the bucket's own, and follows it to its new storage if it is a unit.
  void adopt_replaced(Bucket& bucket);
  /// Whether the tensor would lose its memory at the end of the scope.
  static bool is_gathered_view(const at::Tensor& tensor);

 private:
  void switch_to(Unit& unit);
  void release_all_but(const Unit* kept, const Unit* also_kept);

  std::recursive_mutex mutex_;
  std::shared_ptr<Communicator> shards_;
  std::list<Unit> units_;
  std::vector<Unit*> resident_;
  Unit* current_ = nullptr;
  Phase phase_ = Phase::kForward;
  int depth_ = 0;
};

}  // namespace xlaunch::detail
