#include "runtime/parallel/parameter_gatherer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <mutex>

#include "lib/base/text.h"
#include "runtime/comm/error.h"

#include "runtime/torch_compat/storage.h"

namespace xlaunch::detail {
namespace {

using Unit = ParameterGatherer::Unit;

const c10::Storage& storage_of(const Unit& unit) { return unit.bucket->weights().storage(); }

/// Of the parameters that are in the unit's memory, or of those that have been replaced.
void report_changes(const Unit& unit, bool in_flat_buffer) {
  if (!unit.gatherer->before_resharding) return;
  const Scope unpinned = pin_inputs(false);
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
  unit.bucket->free_weights();
  std::erase_if(unit.casts, [&](const Unit::Cast& cast) {
    const auto storage = cast.storage.lock();
    if (storage) {
      free_storage(c10::Storage(storage),
                   concat("a copy of ", unit.bucket->describe(), kIsSharded));
    } else {
      storage_owners().remove(id_of(cast.storage));
    }
    return !storage;
  });
}

/// Only while they cannot be read, as a hooked tensor's operators are slower.
void hook_parameters(const Unit& unit, bool is_wanted) {
  for (const Parameter& parameter : unit.bucket->parameters())
    set_hooked(parameter.tensor, is_wanted && unit.pins == 0);
}

void refill_cast(const Unit& unit, const c10::Storage& storage) {
  const auto cast = std::ranges::find(unit.casts, id_of(storage),
                                      [](const Unit::Cast& c) { return id_of(c.storage); });
  allocate_storage(storage);
  at::empty({0}, cast->source.options().dtype(cast->type))
      .set_(storage, 0, cast->source.sizes(), cast->strides)
      .copy_(cast->source);
}

}  // namespace

void ParameterGatherer::manage(Bucket& bucket) {
  const std::scoped_lock lock(mutex_);
  Unit& unit = units_.emplace_back(*this, bucket);
  storage_owners().add(id_of(storage_of(unit)), unit);
  bucket.free_weights();
  hook_parameters(unit, depth_ == 0);
}

void ParameterGatherer::forget(const Bucket& bucket) {
  const std::scoped_lock lock(mutex_);
  const auto unit = std::ranges::find(units_, &bucket, &Unit::bucket);
  if (unit == units_.end()) return;
  storage_owners().remove_all_of(*unit);
  hook_parameters(*unit, false);
  std::erase(resident_, &*unit);
  units_.erase(unit);
  for (Unit& other : units_) other.successor = {};
  current_ = nullptr;
}

Scope ParameterGatherer::gather_on_use(Phase phase) {
  if (units_.empty()) return Scope([] {});
  if (depth_++ == 0) {
    for (const Unit& unit : units_) hook_parameters(unit, false);
  }
  // NOLINTNEXTLINE(modernize-make-shared): a scope cannot move
  std::shared_ptr<Scope> pinning(new Scope(pin_inputs(true)));
  return Scope(
      [this, pinning = std::move(pinning), outer = std::exchange(phase_, phase)]() mutable {
        pinning.reset();
        phase_ = outer;
        if (--depth_ > 0) return;
        const std::scoped_lock lock(mutex_);
        release_all_but(nullptr, nullptr);
        current_ = nullptr;
        for (const Unit& unit : units_) hook_parameters(unit, true);
      });
}

Scope ParameterGatherer::keep_whole(const std::vector<Bucket*>& buckets) {
  std::vector<Unit*> kept;
  for (Unit& unit : units_) {
    if (std::ranges::find(buckets, unit.bucket) == buckets.end()) continue;
    unit.pin(storage_of(unit), false);
    hook_parameters(unit, false);
    kept.push_back(&unit);
  }
  return Scope([this, kept] {
    const Scope unpinned = pin_inputs(false);
    const std::scoped_lock lock(mutex_);
    for (Unit* unit : kept) {
      unit->is_changed = true;
      --unit->pins;
      hook_parameters(*unit, depth_ == 0);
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
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(units_, &bucket, &Unit::bucket);
  if (found == units_.end()) {
    bucket.adopt_replaced();
    return;
  }
  Unit& unit = *found;
  unit.all_gather.wait();  // a prefetch reads the shard, and writes the old storage
  report_changes(unit, false);
  storage_owners().remove(id_of(bucket.adopt_replaced()));
  storage_owners().add(id_of(storage_of(unit)), unit);
  hook_parameters(unit, depth_ == 0);
  if (unit.pins == 0 && &unit != current_ && std::erase(resident_, &unit) > 0) release(unit);
}

bool ParameterGatherer::is_gathered_view(const at::Tensor& tensor) {
  return tensor.has_storage() && storage_owners().find(tensor.storage()) != nullptr;
}

void Unit::pin(const c10::Storage& storage, bool is_written) {
  const std::scoped_lock lock(gatherer->mutex_);
  const Scope unpinned = pin_inputs(false);
  const at::NoGradGuard no_grad;
  if (pins == 0 && this != gatherer->current_) gatherer->switch_to(*this);
  if (is_freed(storage)) refill_cast(*this, storage);
  ++pins;
  is_changed = is_changed || is_written;
}

void Unit::note_cast(const at::Tensor& source, const at::Tensor& cast) {
  const std::scoped_lock lock(gatherer->mutex_);
  if (!source.is_alias_of(bucket->weights()) || cast.is_alias_of(source) || cast.numel() == 0)
    return;
  casts.push_back({cast.storage().getWeakStorageImpl(), source.variable_data(), cast.scalar_type(),
                   cast.strides().vec()});
  storage_owners().add(id_of(cast.storage()), *this);
}

void Unit::explain(const at::Tensor& tensor, const c10::Error& error) const {
  if (id_of(tensor.storage()) != id_of(storage_of(*this)) ||
      error.msg().find(kIsSharded) == std::string::npos)
    return;
  // The tensor may be a view, with elements of another size.
  const std::int64_t start =
      tensor.storage_offset() * tensor.element_size() / bucket->weights().element_size();
  const auto after = std::ranges::upper_bound(bucket->parameters(), start, {}, &Parameter::offset);
  TORCH_CHECK(false, concat("the parameter ", quote(std::prev(after)->name), kIsSharded));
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
