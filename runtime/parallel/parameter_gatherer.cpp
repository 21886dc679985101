#include "runtime/parallel/parameter_gatherer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <mutex>

#include "lib/base/text.h"
#include "runtime/comm/error.h"
#include "runtime/torch_compat/dispatch_hook.h"
#include "runtime/torch_compat/storage.h"

namespace xlaunch::detail {
namespace {

using Unit = ParameterGatherer::Unit;

/// The dispatcher is one for the process, so the storages that it looks for are too.
struct Owners {
  std::recursive_mutex mutex;
  std::unordered_map<const c10::StorageImpl*, Unit*> units;
};

Owners& owners() {
  static Owners instance;
  return instance;
}

const c10::Storage& storage_of(const Unit& unit) { return unit.bucket->weights().storage(); }

/// Of the parameters that are in the unit's memory, or of those that have been replaced.
void report_changes(const Unit& unit, bool in_flat_buffer) {
  if (!unit.gatherer->before_resharding) return;
  const Scope untouched = ParameterGatherer::ignore_touches();
  for (Parameter& parameter : unit.bucket->parameters()) {
    if (unit.bucket->is_in_flat_buffer(parameter) == in_flat_buffer)
      unit.gatherer->before_resharding(parameter);
  }
}

void release(Unit& unit) {
  try {
    unit.all_gather.wait();  // memory may not be freed under a prefetch
  } catch (const std::exception&) {
    return;  // the group is broken, and the next collective will say so
  }
  if (std::exchange(unit.is_changed, false)) {
    report_changes(unit, true);
    unit.bucket->store_shard();
  }
  free_storage(storage_of(unit));
  std::erase_if(unit.casts, [](const Unit::Cast& cast) {
    const auto storage = cast.storage.lock();
    if (storage) {
      free_storage(c10::Storage(storage));
    } else {
      owners().units.erase(cast.storage._unsafe_get_target());
    }
    return !storage;
  });
}

void refill_cast(const Unit& unit, const c10::Storage& storage) {
  const auto cast =
      std::ranges::find(unit.casts, storage.unsafeGetStorageImpl(),
                        [](const Unit::Cast& c) { return c.storage._unsafe_get_target(); });
  allocate_storage(storage);
  at::empty({0}, cast->source.options().dtype(cast->type))
      .set_(storage, 0, cast->source.sizes(), cast->strides)
      .copy_(cast->source);
}

}  // namespace

void ParameterGatherer::manage(Bucket& bucket) {
  const std::scoped_lock lock(owners().mutex);
  Unit& unit = units_.emplace_back(Unit{.gatherer = this, .bucket = &bucket});
  owners().units[storage_of(unit).unsafeGetStorageImpl()] = &unit;
  free_storage(storage_of(unit));
}

void ParameterGatherer::forget(const Bucket& bucket) {
  const std::scoped_lock lock(owners().mutex);
  const auto unit = std::ranges::find(units_, &bucket, &Unit::bucket);
  if (unit == units_.end()) return;
  std::erase_if(owners().units, [&](const auto& entry) { return entry.second == &*unit; });
  std::erase(resident_, &*unit);
  units_.erase(unit);
  for (Unit& other : units_) other.successor = {};
  current_ = nullptr;
}

Scope ParameterGatherer::gather_on_use(Phase phase) {
  if (units_.empty()) return Scope([] {});
  ++depth_;
  return Scope([this, was_watching = watch_touches(true), outer = std::exchange(phase_, phase)] {
    watch_touches(was_watching);
    phase_ = outer;
    if (--depth_ > 0) return;
    const std::scoped_lock lock(owners().mutex);
    release_all_but(nullptr, nullptr);
    current_ = nullptr;
  });
}

Scope ParameterGatherer::ignore_touches() {
  return Scope([was_watching = watch_touches(false)] { watch_touches(was_watching); });
}

Scope ParameterGatherer::keep_whole(const std::vector<Bucket*>& buckets) {
  std::vector<Unit*> kept;
  for (Unit& unit : units_) {
    if (std::ranges::find(buckets, unit.bucket) == buckets.end()) continue;
    kept.push_back(pin(storage_of(unit)));
  }
  return Scope([this, kept] {
    const Scope untouched = ignore_touches();
    const std::scoped_lock lock(owners().mutex);
    for (Unit* unit : kept) {
      unit->is_changed = true;
      --unit->pins;
    }
    release_all_but(nullptr, nullptr);
    current_ = nullptr;
  });
}

void ParameterGatherer::require_sharded(std::string_view action) const {
  if (depth_ == 0 && resident_.empty()) return;
  throw std::logic_error(concat(action,
                                " cannot be called inside model.scope() or "
                                "model.whole_parameters(); end that scope first"));
}

void ParameterGatherer::adopt_replaced(Bucket& bucket) {
  const std::scoped_lock lock(owners().mutex);
  const auto found = owners().units.find(bucket.weights().storage().unsafeGetStorageImpl());
  if (found == owners().units.end()) {
    bucket.adopt_replaced();
    return;
  }
  Unit& unit = *found->second;
  unit.all_gather.wait();  // a prefetch reads the shard, and writes the old storage
  report_changes(unit, false);
  owners().units.erase(bucket.adopt_replaced().unsafeGetStorageImpl());
  owners().units[storage_of(unit).unsafeGetStorageImpl()] = &unit;
  if (unit.pins == 0 && &unit != unit.gatherer->current_ &&
      std::erase(unit.gatherer->resident_, &unit) > 0)
    release(unit);
}

bool ParameterGatherer::is_gathered_view(const at::Tensor& tensor) {
  const std::scoped_lock lock(owners().mutex);
  return tensor.has_storage() && owners().units.contains(tensor.storage().unsafeGetStorageImpl());
}

Unit* ParameterGatherer::pin(const c10::Storage& storage) {
  const std::scoped_lock lock(owners().mutex);
  const auto found = owners().units.find(storage.unsafeGetStorageImpl());
  if (found == owners().units.end()) return nullptr;
  Unit& unit = *found->second;
  const Scope untouched = ignore_touches();
  const at::NoGradGuard no_grad;
  if (unit.pins == 0 && &unit != unit.gatherer->current_) unit.gatherer->switch_to(unit);
  if (is_freed(storage)) refill_cast(unit, storage);
  ++unit.pins;
  return &unit;
}

void ParameterGatherer::note_cast(Unit& unit, const at::Tensor& source, const at::Tensor& cast) {
  const std::scoped_lock lock(owners().mutex);
  if (!source.is_alias_of(unit.bucket->weights()) || cast.is_alias_of(source) || cast.numel() == 0)
    return;
  unit.casts.push_back({cast.storage().getWeakStorageImpl(), source.variable_data(),
                        cast.scalar_type(), cast.strides().vec()});
  owners().units[cast.storage().unsafeGetStorageImpl()] = &unit;
}

void ParameterGatherer::switch_to(Unit& unit) {
  try {
    shards_->agree(concat("the gathering of ", unit.bucket->describe()));
  } catch (const MismatchError& error) {
    throw std::runtime_error(
        concat(error.what(),
               "\nWith sharded parameters, every rank must use the same layers in the "
               "same order; where they cannot, use --sharding zero2"));
  }
  const auto phase = static_cast<std::size_t>(phase_);
  if (current_ != nullptr) current_->successor[phase] = &unit;
  current_ = &unit;
  Unit* next = unit.successor[phase];
  release_all_but(&unit, next);
  for (Unit* wanted : {&unit, next}) {
    if (wanted == nullptr || !is_freed(storage_of(*wanted))) continue;
    allocate_storage(storage_of(*wanted));
    resident_.push_back(wanted);
    wanted->all_gather = wanted->bucket->gather_weights();
  }
  unit.all_gather.wait();
}

void ParameterGatherer::release_all_but(const Unit* kept, const Unit* also_kept) {
  std::erase_if(resident_, [&](Unit* unit) {
    if (unit == kept || unit == also_kept || unit->pins > 0) return false;
    release(*unit);
    return is_freed(storage_of(*unit));
  });
}

}  // namespace xlaunch::detail
