#pragma once

#include <array>
#include <list>
#include <unordered_map>

#include "runtime/parallel/bucket.h"
#include "xlaunch/model.h"

namespace xlaunch::detail {

/// Decides which buckets of sharded parameters (units) are whole at each moment.
///
/// C++ modules have no hooks, so it watches operators (touch_watch.h). When one is about to read a
/// unit, that unit is gathered, so is the one that came next last time, and the others are freed.
class ParameterGatherer {
 public:
  enum class Phase : std::uint8_t { kForward, kBackward };

  struct Unit {
    /// Autocast's copy of a parameter, which autograd keeps. It is freed and refilled with the
    /// unit.
    struct Cast {
      c10::weak_intrusive_ptr<c10::StorageImpl> storage;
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
  static Scope ignore_touches();
  /// These buckets stay whole through the scope, and keep any changes. Collective.
  Scope keep_whole(const std::vector<Bucket*>& buckets);
  /// Throws inside either scope, where a change to the shards would go unseen or be overwritten.
  void require_sharded(std::string_view action) const;

  /// If set, it is shown each parameter that may have changed, before the rank keeps only its
  /// shard.
  std::function<void(Parameter&)> before_resharding;

  /// Calls the bucket's own, and follows it to its new storage if it is a unit.
  static void adopt_replaced(Bucket& bucket);
  /// Whether the tensor would lose its memory at the end of the scope.
  static bool is_gathered_view(const at::Tensor& tensor);

  /// For the watch: if a unit owns the storage, makes it readable and returns the unit, pinned.
  static Unit* pin(const c10::Storage& storage);
  static void note_cast(Unit& unit, const at::Tensor& source, const at::Tensor& cast);

 private:
  void switch_to(Unit& unit);
  void release_all_but(const Unit* kept, const Unit* also_kept);

  std::shared_ptr<Communicator> shards_;
  std::list<Unit> units_;
  std::vector<Unit*> resident_;
  Unit* current_ = nullptr;
  Phase phase_ = Phase::kForward;
  int depth_ = 0;
};

}  // namespace xlaunch::detail
