// The parts that say how far a run has come.
#include <iostream>

#include "lib/base/text.h"
#include "runtime/checkpoint/stateful.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/data/loader_state.h"
#include "runtime/device/random.h"
#include "runtime/torch_compat/optimizer_state.h"

namespace xlaunch::detail {
namespace {

std::string random_name(int rank, const at::Generator& generator) {
  return concat("run/random/", rank, '/', c10::DeviceTypeName(generator.device().type(), true));
}

void save_run(const Job& job, Snapshot& snapshot) {
  const int rank = job.world->rank();
  for (const auto& [generator, state] : RandomState::of(job.device).states)
    snapshot.add_own(random_name(rank, generator), state);
  snapshot.add_own(concat("run/log/", rank), bytes_tensor(job.log.unwritten()));
  if (rank != 0) return;
  snapshot.manifest.state["run"] = json::Object{{"seed", job.settings.integer("training.seed")},
                                                {"streams_are_parted", job.streams_are_parted},
                                                {"typical_count", job.engine.typical_count},
                                                {"log_lines", job.log.lines_written()}};
  if (!job.scaler.is_on()) return;
  const auto [scale, clean_updates] = job.scaler.state();
  snapshot.manifest.state["run"]["scaler"] = json::Array{scale, clean_updates};
}

void load_random_streams(Job& job, const Stored& stored) {
  const int rank = job.world->rank();
  // A rank or device that the saving run did not have gets a stream that no rank has used.
  seed_generators(
      job.device,
      mix_seed({static_cast<std::uint64_t>(job.settings.integer("training.seed")),
                static_cast<std::uint64_t>(rank), static_cast<std::uint64_t>(job.updates)}));
  RandomState random = RandomState::of(job.device);
  const int source = job.streams_are_parted ? rank : 0;
  for (auto& [generator, state] : random.states) {
    if (stored.has(random_name(source, generator)))
      state = stored.whole(random_name(source, generator));
  }
  random.restore();
}

void load_run(Job& job, const Stored& stored) {
  const json::Value& state = stored.manifest().state.at("run");
  job.set_updates(stored.manifest().step);
  job.engine.drift.note_resumed();
  job.engine.typical_count = state.at("typical_count").get<double>();
  if (job.scaler.is_on() && state.contains("scaler"))
    job.scaler.restore(
        {state.at("scaler").at(0).get<double>(), state.at("scaler").at(1).get<int>()});
  job.streams_are_parted = state.at("streams_are_parted").get<bool>();
  load_random_streams(job, stored);

  std::string unwritten;
  if (job.world->rank() == 0) {
    for (int rank = 0; rank < stored.manifest().world_size; ++rank)
      unwritten += tensor_bytes(stored.whole(concat("run/log/", rank)));
    const auto seed = state.at("seed").get<std::int64_t>();
    if (seed != job.settings.integer("training.seed")) {
      std::cerr << concat("xlaunch: the checkpoint was made with seed ", seed,
                          ", so the order of the data changes from here\n");
    }
  }
  job.log.rewind(job.updates, state.at("log_lines").get<std::int64_t>(), unwritten);
}

/// Says so if a stream does not go on from where it was.
void watch_stream(const std::string& name, LoaderState& feed, const json::Value& first_batches,
                  bool has_same_ranks) {
  const int rank = feed.job->world->rank();
  const auto say = [name](const char* what) {
    std::cerr << concat("xlaunch: the stream of ", name, what,
                        ", as the checkpoints do not hold its position; save that with "
                        "checkpoints.keep_per_rank()\n");
  };
  if (!has_same_ranks && rank == 0) say(" may repeat or miss batches on this number of ranks");
  if (!first_batches.contains(concat(rank))) return;
  const bool speaks = has_same_ranks && first_batches.members().begin()->first == concat(rank);
  feed.source->watch_for_replay(first_batches.at(concat(rank)).get<std::vector<std::int64_t>>(),
                                [say, speaks] {
                                  if (speaks) say(" has started again from its first batch");
                                });
}

}  // namespace

Stateful run_part(Job& job) {
  return {"run", [&job](Snapshot& snapshot) { save_run(job, snapshot); }, nullptr,
          [&job](const Stored& stored) { load_run(job, stored); }};
}

Stateful plateau_part(const std::string& name,
                      torch::optim::ReduceLROnPlateauScheduler& scheduler) {
  const PlateauState kept = state_of(scheduler);
  const auto save = [name, kept](Snapshot& snapshot) {
    snapshot.manifest.state[name] = json::Object{{"best", static_cast<double>(kept.best)},
                                                 {"bad_epochs", kept.bad_epochs},
                                                 {"cooldown_left", kept.cooldown_left},
                                                 {"epoch", kept.epoch}};
  };
  const auto load = [name, kept](const Stored& stored) {
    const json::Value& state = stored.manifest().state.at(name);
    kept.best = static_cast<float>(state.at("best").get<double>());
    kept.bad_epochs = state.at("bad_epochs").get<int>();
    kept.cooldown_left = state.at("cooldown_left").get<int>();
    kept.epoch = state.at("epoch").get<int>();
  };
  return {name, save, nullptr, load};
}

Stateful loader_part(const std::string& name, const std::shared_ptr<LoaderState>& feed,
                     const std::function<bool()>& is_kept_by_program) {
  const auto filler_name = [name, rank = feed->job->world->rank()](std::size_t index) {
    return concat(name, "/filler/", rank, '/', index);
  };
  const auto save = [name, feed, filler_name](Snapshot& snapshot) {
    std::size_t index = 0;
    for (const at::Tensor& tensor : feed->source->filler())
      snapshot.add_own(filler_name(index++), tensor);
    snapshot.manifest.state[name] = json::Object{
        {"epoch", feed->epoch},
        {"order", feed->source->describe_order()},
        {"positions", json::Object{{concat(feed->job->world->rank()), feed->source->position()}}}};
    if (const auto first = feed->source->first_batches(); !first.empty())
      snapshot.manifest.state[name]["first_batches"][concat(feed->job->world->rank())] = first;
  };
  const auto load = [name, feed, filler_name, is_kept_by_program](const Stored& stored) {
    const json::Value& state = stored.manifest().state.at(name);
    const Communicator& world = *feed->job->world;
    const auto order = state.at("order").get<std::string>();
    if (world.rank() == 0 && order != feed->source->describe_order()) {
      std::cerr << concat("xlaunch: ", name, " had ", order, " and now has ",
                          feed->source->describe_order(),
                          ", so this epoch may repeat or miss some\n");
    }
    const bool is_own = stored.manifest().world_size == world.size();
    feed->epoch = state.at("epoch").get<std::int64_t>();
    feed->source->start(feed->epoch);
    feed->source->seek(
        state.at("positions").at(concat(is_own ? world.rank() : 0)).get<std::int64_t>(), is_own);
    if (state.contains("first_batches") && !is_kept_by_program())
      watch_stream(name, *feed, state.at("first_batches"), is_own);
    std::vector<at::Tensor> filler;
    while (stored.has(filler_name(filler.size())))
      filler.push_back(stored.whole(filler_name(filler.size())));
    if (!filler.empty()) feed->source->set_filler(filler);
  };
  return {name, save, nullptr, load};
}

}  // namespace xlaunch::detail
