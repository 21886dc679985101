#include "runtime/checkpoint/manager.h"

#include <ATen/core/grad_mode.h>

#include <cmath>
#include <iostream>

#include "lib/base/text.h"
#include "runtime/comm/error.h"
#include "runtime/data/loader_state.h"

namespace xlaunch::detail {
namespace {

store::Retention checked_retention(const CheckpointOptions& options, const Communicator& world) {
  if (options.every_updates < 0 || std::isnan(options.every_minutes) || options.every_minutes < 0 ||
      options.keep_last < 1 || options.keep_best < 0) {
    throw std::invalid_argument(
        "in CheckpointOptions, keep_last must be 1 or more, and the other numbers 0 or more");
  }
  world.require_same("checkpoint options", {concat("every_updates ", options.every_updates),
                                            concat("in_background ", options.in_background)});
  return {options.keep_last, options.keep_best, options.higher_is_better};
}

/// Whether a run that did not restore this source would see some of its batches again.
bool would_repeat(const Source& source, bool program_keeps_state) {
  if (!source.updates_per_epoch()) return !program_keeps_state && !source.first_batches().empty();
  return source.position() > 0 && !source.is_used_up();
}

}  // namespace

Keeper::Keeper(std::shared_ptr<Job> shared_job, const std::filesystem::path& folder,
               const CheckpointOptions& given)
    : job(std::move(shared_job)),
      options(given),
      shelf(job->world, job->status, folder, checked_retention(options, *job->world)),
      signals_(job->status),
      items_{run_part(*job)},
      checked_step_(job->updates) {
  if (!shelf.follows_on()) job->log.spare_earlier_lines();
  if (options.stop_on_nan) job->loss_watchers.push_back(&losses_);
}

Keeper::~Keeper() { std::erase(job->loss_watchers, &losses_); }

std::size_t Keeper::count_parts(const std::string& kind) const {
  return std::ranges::count_if(items_,
                               [&](const Stateful& part) { return part.name.starts_with(kind); });
}

std::string Keeper::next_name(const std::string& kind) const {
  return concat(kind, count_parts(kind));
}

void Keeper::add(Stateful part) {
  if (saved_step_ >= 0)
    throw std::logic_error(
        concat("add ", part.name, " to the checkpoints before the first resume() or save"));
  if (std::ranges::count(items_, part.name, &Stateful::name) > 0)
    throw std::invalid_argument(concat("the checkpoints already hold ", quote(part.name)));
  items_.push_back(std::move(part));
}

bool Keeper::is_between_updates() const {
  return std::ranges::all_of(accumulations, [](const AccumulationState* accumulation) {
    return accumulation->steps == 0;
  });
}

bool Keeper::holds_gradients() {
  bool holds = false;
  for (AccumulationState* accumulation : accumulations) {
    accumulation->holds_earlier_steps = accumulation->was_reached;
    holds = holds || (accumulation->was_reached && accumulation->spans_steps);
  }
  return holds;
}

void Keeper::look_at_models(std::string_view action) {
  job->engine.registry.gatherer.require_sharded(action);
  job->engine.registry.adopt_replaced();
  model_tensors.clear();
  for (const auto& tensors : models) {
    for (const auto& [name, tensor] : tensors()) model_tensors.insert(tensor.unsafeGetTensorImpl());
  }
}

void Keeper::load(const Stored& stored, Loading check, Loading take) {
  const at::NoGradGuard no_grad;
  const Registry& registry = job->engine.registry;
  look_at_models("the loading of a checkpoint");
  for (const Loading loading : {check, take}) {
    for (const Stateful& part : items_) {
      if (part.*loading) (part.*loading)(stored);
    }
  }
  for (const auto& set : registry.sets()) {
    for (const auto& bucket : set->buckets) bucket->share_shard();
  }
  job->world->agree("the end of loading a checkpoint");
}

bool Keeper::resume() {
  const auto checkpoint = shelf.newest();
  if (!checkpoint) return false;
  const Stored stored(*checkpoint);
  try {
    const auto theirs = stored.manifest().state.at("parts").get<std::vector<std::string>>();
    for (const Stateful& part : items_) {
      if (std::ranges::count(theirs, part.name) == 0) stored.refuse("it lacks " + part.name);
    }
    for (const std::string& name : theirs) {
      if (job->world->rank() != 0 || std::ranges::count(items_, name, &Stateful::name) > 0)
        continue;
      std::cerr << concat("xlaunch: the checkpoint's ", name, " is not used by this program\n");
    }
    load(stored, &Stateful::check, &Stateful::load);
  } catch (const json::Error& error) {
    stored.refuse(concat("its state is not as xlaunch writes it (", error.what(), ')'));
  }
  shelf.note_resumed();
  checked_step_ = saved_step_ = job->updates;
  if (job->world->rank() == 0)
    std::cerr << concat("xlaunch: resumed at step ", job->updates, " from ",
                        checkpoint->path().string(), '\n');
  return true;
}

bool Keeper::load_best_weights() {
  const auto checkpoint = shelf.best();
  if (checkpoint) load(Stored(*checkpoint), &Stateful::check_weights, &Stateful::load_weights);
  return checkpoint.has_value();
}

double Keeper::first_bad_update(std::int64_t up_to) {
  // In fp16 the scaler skips such an update, so only a long row of them is the end.
  const std::int64_t tolerated = job->scaler.is_on() ? 32 : 0;
  for (; !losses_.empty() && losses_.front().first <= up_to; losses_.pop_front()) {
    const auto& [step, loss] = losses_.front();
    if (std::isfinite(loss.read())) {
      first_bad_ = 0;
      continue;
    }
    if (first_bad_ == 0) first_bad_ = step;
    if (step - first_bad_ >= tolerated) return static_cast<double>(first_bad_);
  }
  return 0;
}

void Keeper::stop_if_bad(const RankValues& gathered, std::size_t index) {
  std::vector<int> ranks;
  for (int rank = 0; rank < job->world->size(); ++rank) {
    if (gathered.at(rank, index) > 0) ranks.push_back(rank);
  }
  if (ranks.empty()) return;
  shelf.finish();  // what is being saved is from before
  throw std::runtime_error(concat(
      "the loss became NaN or infinite at step ",
      static_cast<std::int64_t>(gathered.at(ranks[0], index)), " on ", name_ranks(ranks),
      "; the checkpoints from before are kept. Try a lower learning rate, or --max-grad-norm"));
}

void Keeper::mention_what_is_left_out() {
  const Registry& registry = job->engine.registry;
  if (registry.optimizers() > accumulations.size()) {
    job->warn_once(
        "a prepared optimizer is not in the checkpoints, so a resumed run starts it afresh");
  }
  if (job->plateau_schedulers.size() > count_parts("plateau")) {
    job->warn_once(
        "a prepared scheduler is not in the checkpoints, so a resumed run starts it afresh");
  }
  const bool keeps_own = count_parts("value/") + count_parts("per_rank/") > 0;
  if (const LoaderState* loader = job->batch_tracker->training_loader;
      loader != nullptr && !accumulations.empty() && !loaders.contains(loader) &&
      would_repeat(*loader->source, keeps_own)) {
    job->warn_once(
        "the training loader is not in the checkpoints, so a resumed run repeats the start of its "
        "epoch");
  }
  for (const Parameter* parameter : registry.parameters()) {
    if (model_tensors.contains(parameter->tensor.unsafeGetTensorImpl()) ||
        std::ranges::count(accumulations, parameter->accumulation) > 0)
      continue;
    job->warn_once(concat("the prepared model with ", quote(parameter->name),
                          " is not in the checkpoints; add it, unless it never changes"));
    return;
  }
}

void Keeper::begin_save(std::optional<double> metric) {
  if (!is_between_updates())
    throw std::logic_error("a checkpoint cannot be saved in the middle of an accumulated update");
  if (metric && !std::isfinite(*metric))
    throw std::invalid_argument(concat("a checkpoint's metric must be finite, not ", *metric));
  const at::NoGradGuard no_grad;
  look_at_models("the saving of a checkpoint");
  job->engine.drift.check("the saving of a checkpoint", DriftCheck::Occasion::kTraining);
  stop_if_bad(job->world->agree(concat("the saving of step ", job->updates),
                                {first_bad_update(job->updates)}),
              0);
  mention_what_is_left_out();
  Snapshot snapshot(job->world->rank());
  for (const Stateful& part : items_) {
    part.save(snapshot);
    snapshot.manifest.state["parts"].push_back(part.name);
  }
  shelf.begin_save(std::move(snapshot), job->updates, metric);
  saved_step_ = job->updates;
  saved_time_ = Clock::now();
}

void Keeper::save(std::optional<double> metric) {
  begin_save(metric);
  shelf.finish();
  const RankValues gathered =
      job->world->agree("the end of a save", {StopSignals::were_received() ? 1.0 : 0.0});
  if (gathered.max(0) > 0) job->leave_preempted();
}

void Keeper::save_if_due() {
  shelf.require_following_on();
  for (const AccumulationState* accumulation : accumulations)
    accumulation->watcher->require_prepared_steps(
        "the count of updates that makes a checkpoint due");
  if (job->updates == checked_step_ || !is_between_updates()) return;
  const std::int64_t before = std::exchange(checked_step_, job->updates);
  enum Field : std::uint8_t { kStop, kTime, kBusy, kHolds, kBad };
  const std::chrono::duration<double, std::ratio<60>> elapsed = Clock::now() - saved_time_;
  // A GPU's latest loss is left for next time, so that it need not be waited for.
  const RankValues gathered = job->world->agree(
      "save_if_due",
      {StopSignals::were_received() ? 1.0 : 0.0,
       options.every_minutes > 0 && elapsed.count() >= options.every_minutes ? 1.0 : 0.0,
       shelf.is_busy() ? 1.0 : 0.0, holds_gradients() ? 1.0 : 0.0,
       first_bad_update(job->device.is_cpu() ? job->updates : job->updates - 1)});
  stop_if_bad(gathered, kBad);
  if (gathered.max(kBusy) == 0) shelf.finish();

  const bool must_stop = gathered.max(kStop) > 0;
  const std::int64_t every = options.every_updates;
  owes_a_save_ = owes_a_save_ || must_stop || gathered.max(kTime) > 0 ||
                 (every > 0 && job->updates / every > before / every);
  if (gathered.max(kHolds) > 0) return;
  if (std::exchange(owes_a_save_, false) && saved_step_ != job->updates) begin_save({});
  if (must_stop || !options.in_background) shelf.finish();
  if (must_stop) job->leave_preempted();
}

}  // namespace xlaunch::detail
