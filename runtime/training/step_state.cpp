#include "runtime/training/save_policy.h"

#include <iostream>

#include "lib/base/text.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/training/stock_calls.h"

namespace xlaunch::detail {
namespace {

std::string random_name(int rank, const RandomState::Entry& entry) {
  return concat("run/random/", rank, '/', entry.name);
}

void save_run(const TrainingStep& step, const Engine& engine, const MetricLog& log,
              Snapshot& snapshot) {
  const int rank = step.random.rank;
  for (const auto& entry : RandomState::of(step.random.device).entries)
    snapshot.add_own(random_name(rank, entry), entry.state);
  snapshot.add_own(concat("run/log/", rank), bytes_tensor(log.unwritten()));
  if (rank != 0) return;
  snapshot.manifest.state["run"] = json::Object{{"seed", step.random.seed},
                                                {"streams_are_parted", step.random.are_split},
                                                {"typical_count", engine.typical_count},
                                                {"log_lines", log.lines_written()}};
  if (!step.scaler.is_on()) return;
  const auto [scale, clean_updates] = step.scaler.state();
  snapshot.manifest.state["run"]["scaler"] = json::Array{scale, clean_updates};
}

void load_random_streams(const RandomStreams& streams, const CheckpointReader& stored) {
  // A rank or device that the saving run did not have gets a stream that no rank has used.
  seed_generators(streams.device, mix_seed({static_cast<std::uint64_t>(streams.seed),
                                            static_cast<std::uint64_t>(streams.rank),
                                            static_cast<std::uint64_t>(stored.manifest().step)}));
  RandomState random = RandomState::of(streams.device);
  for (auto& entry : random.entries) {
    const std::string name = random_name(streams.are_split ? streams.rank : 0, entry);
    if (stored.has(name)) entry.state = stored.whole(name);
  }
  random.restore();
}

void load_run(TrainingStep& step, Engine& engine, MetricLog& log, const CheckpointReader& stored) {
  const json::Value& state = stored.manifest().state.at("run");
  step.set_count(stored.manifest().step);
  step.profiler.note_resumed(step.count());
  engine.drift.note_resumed();
  engine.typical_count = state.at("typical_count").get<double>();
  if (step.scaler.is_on() && state.contains("scaler"))
    step.scaler.restore(
        {state.at("scaler").at(0).get<double>(), state.at("scaler").at(1).get<int>()});
  step.random.are_split = state.at("streams_are_parted").get<bool>();
  load_random_streams(step.random, stored);

  std::string unwritten;
  if (step.random.rank == 0) {
    for (int rank = 0; rank < stored.manifest().world_size; ++rank)
      unwritten += tensor_bytes(stored.whole(concat("run/log/", rank)));
    const auto seed = state.at("seed").get<std::int64_t>();
    if (seed != step.random.seed) {
      std::cerr << concat("xlaunch: the checkpoint was made with seed ", seed,
                          ", so the order of the data changes from here\n");
    }
  }
  log.rewind(step.count(), state.at("log_lines").get<std::int64_t>(), unwritten);
}

}  // namespace

Stateful run_state(TrainingStep& step, Engine& engine, MetricLog& log) {
  return {"run", [&](Snapshot& snapshot) { save_run(step, engine, log, snapshot); }, nullptr,
          [&](const CheckpointReader& stored) { load_run(step, engine, log, stored); }};
}

Stateful with_update_state(Stateful optimizer, const std::shared_ptr<UpdateState>& state,
                           int rank) {
  optimizer.save = [name = optimizer.name, save = optimizer.save, state, rank](Snapshot& snapshot) {
    TrainingStep::resolve_overflow(*state);
    save(snapshot);
    if (rank != 0) return;
    json::Value& saved = snapshot.manifest.state[name];
    saved["updates"] = state->updates;
    saved["applied_updates"] = state->applied_updates;
    saved["has_updated_in_step"] = state->has_updated_in_step;
    saved["spans_steps"] = state->accumulation.spans_steps;
  };
  optimizer.load = [name = optimizer.name, load = optimizer.load,
                    state](const CheckpointReader& stored) {
    const json::Value& saved = stored.manifest().state.at(name);
    TrainingStep::resolve_overflow(*state);
    state->accumulation.restart();
    load(stored);
    state->stock_calls->forget_state();
    state->updates = saved.at("updates").get<std::int64_t>();
    state->applied_updates = saved.at("applied_updates").get<std::int64_t>();
    state->has_updated_in_step = saved.at("has_updated_in_step").get<bool>();
    state->accumulation.spans_steps = saved.at("spans_steps").get<bool>();
  };
  return optimizer;
}

}  // namespace xlaunch::detail
