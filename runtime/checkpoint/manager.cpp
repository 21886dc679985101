#include "runtime/checkpoint/manager.h"

#include <ATen/core/grad_mode.h>

#include <cmath>
#include <iostream>

#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

constexpr const char* kRunIdKey = "run_id";

store::Retention checked_retention(const CheckpointOptions& options, const store::Location& folder,
                                   const Communicator& world) {
  if (options.every_updates < 0 || std::isnan(options.every_minutes) || options.every_minutes < 0 ||
      options.keep_last < 1 || options.keep_best < 0) {
    throw std::invalid_argument(
        "in CheckpointOptions, keep_last must be 1 or more, and the other numbers 0 or more");
  }
  world.require_same("checkpoint options",
                     {concat("every_updates ", options.every_updates),
                      concat("in_background ", options.in_background),
                      store::is_url(folder) ? "an object store" : "a folder"});
  return {options.keep_last, options.keep_best, options.higher_is_better};
}

}  // namespace

CheckpointManager::CheckpointManager(Registry& registry, MetricLog& log, RunRecord& record,
                                     const StatusPage& status, const store::Location& folder,
                                     const CheckpointOptions& options,
                                     const store::StoreOptions& store_options)
    : directory(registry.layout.world, status, record, folder,
                checked_retention(options, folder, *registry.layout.world), store_options),
      registry_(registry),
      log_(log),
      record_(record),
      world_(*registry.layout.world) {}

std::size_t CheckpointManager::count(const std::string& kind) const {
  return std::ranges::count_if(items_,
                               [&](const Stateful& item) { return item.name.starts_with(kind); });
}

std::string CheckpointManager::next_name(const std::string& kind) const {
  return concat(kind, count(kind));
}

void CheckpointManager::add(Stateful item) {
  if (saved_step_ >= 0)
    throw std::logic_error(
        concat("add ", item.name, " to the checkpoints before the first resume() or save"));
  if (std::ranges::count(items_, item.name, &Stateful::name) > 0)
    throw std::invalid_argument(concat("the checkpoints already hold ", quote(item.name)));
  items_.push_back(std::move(item));
}

void CheckpointManager::add_model(const std::function<NamedTensors()>& tensors,
                                  const std::set<std::string>& non_persistent) {
  add(model_state(next_name("model"), registry_, tensors, non_persistent));
  models_.push_back(tensors);
}

void CheckpointManager::list_model_tensors(std::string_view action) {
  registry_.gatherer.require_sharded(action);
  registry_.adopt_replaced();
  model_tensors_.clear();
  for (const auto& tensors : models_) {
    for (const auto& [name, tensor] : tensors()) model_tensors_.insert(id_of(tensor));
  }
}

bool CheckpointManager::is_in_a_model(const at::Tensor& tensor) const {
  return model_tensors_.contains(id_of(tensor));
}

void CheckpointManager::begin_save(std::int64_t step, std::optional<double> metric) {
  Snapshot snapshot(world_.rank());
  for (const Stateful& item : items_) {
    item.save(snapshot);
    snapshot.manifest.state["parts"].push_back(item.name);
  }
  snapshot.manifest.step = step;
  snapshot.manifest.metric = metric;
  if (const std::string id = record_.run_id(); !id.empty()) snapshot.manifest.state[kRunIdKey] = id;
  directory.begin_save(std::move(snapshot), log_to_copy());
  saved_step_ = step;
}

std::shared_ptr<store::InputFile> CheckpointManager::log_to_copy() {
  if (!directory.is_remote() || !std::filesystem::is_regular_file(log_.file())) return nullptr;
  log_.trim();
  return store::open_store(log_.file())->read(log_.file());  // as long as it is now
}

void CheckpointManager::restore_log(const store::Checkpoint& checkpoint) {
  if (world_.rank() != 0) return;
  try {
    if (auto text = read_log_copy(checkpoint, directory.store(), log_.file()))
      log_.restore(std::move(*text));
  } catch (const store::DamagedError& error) {
    std::cerr << concat("xlaunch: metrics.jsonl cannot be restored: ", error.what(), '\n');
  }
}

CheckpointDirectory::Wants CheckpointManager::wants(bool only_weights) {
  if (directory.is_remote()) list_model_tensors("the loading of a checkpoint");
  return [this, only_weights](const store::Checkpoint& checkpoint) {
    std::vector<WantedRun> runs;
    for (const Stateful& item : items_) {
      if (item.want) item.want(CheckpointReader(checkpoint), only_weights, runs);
    }
    return runs;
  };
}

void CheckpointManager::load(const CheckpointReader& stored, Phase check, Phase take) {
  const at::NoGradGuard no_grad;
  list_model_tensors("the loading of a checkpoint");
  directory.with_store([&] {
    for (const Phase phase : {check, take}) {
      for (const Stateful& item : items_) {
        if (item.*phase) (item.*phase)(stored);
      }
    }
  });
  for (const auto& set : registry_.sets()) {
    for (const auto& bucket : set->buckets) bucket->share_shard();
  }
  world_.agree("the end of loading a checkpoint");
}

bool CheckpointManager::resume() {
  const auto checkpoint = directory.newest(wants(/*only_weights=*/false));
  if (!checkpoint) return false;
  const CheckpointReader stored(*checkpoint);
  const auto refuse_state = [&](const std::exception& error) {
    stored.refuse(concat("its state is not as xlaunch writes it (", error.what(), ')'));
  };
  try {
    const auto theirs = stored.manifest().state.at("parts").get<std::vector<std::string>>();
    for (const Stateful& item : items_) {
      if (std::ranges::count(theirs, item.name) == 0) stored.refuse("it lacks " + item.name);
    }
    for (const std::string& name : theirs) {
      if (world_.rank() != 0 || std::ranges::count(items_, name, &Stateful::name) > 0) continue;
      std::cerr << concat("xlaunch: the checkpoint's ", name, " is not used by this program\n");
    }
    load(stored, &Stateful::check, &Stateful::load);
    directory.with_store([&] { restore_log(*checkpoint); });
    directory.note_resumed(stored.manifest().step, stored.manifest().state.value(kRunIdKey, ""));
  } catch (const json::Error& error) {
    refuse_state(error);
  } catch (const json::Value::exception& error) {
    refuse_state(error);
  }
  saved_step_ = stored.manifest().step;
  if (world_.rank() == 0)
    std::cerr << concat("xlaunch: resumed at step ", saved_step_, " from ",
                        checkpoint->path().string(), '\n');
  return true;
}

bool CheckpointManager::load_best_weights() {
  const auto checkpoint = directory.best(wants(/*only_weights=*/true));
  if (checkpoint)
    load(CheckpointReader(*checkpoint), &Stateful::check_weights, &Stateful::load_weights);
  return checkpoint.has_value();
}

}  // namespace xlaunch::detail
