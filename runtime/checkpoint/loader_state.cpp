#include <iostream>

#include "lib/base/text.h"
#include "runtime/checkpoint/stateful.h"

namespace xlaunch::detail {
namespace {

/// Warns if a stream does not go on from where it was.
void watch_stream(const std::string& name, LoaderState& loader, int rank,
                  const json::Value& first_batches, bool has_same_ranks) {
  const auto say = [name](const char* what) {
    std::cerr << concat("xlaunch: the stream of ", name, what,
                        ", as the checkpoints do not hold its position; save that with "
                        "checkpoints.keep_per_rank()\n");
  };
  if (!has_same_ranks && rank == 0) say(" may repeat or miss batches on this number of ranks");
  if (!first_batches.contains(concat(rank))) return;
  const bool speaks = has_same_ranks && first_batches.begin().key() == concat(rank);
  loader.source->watch_for_replay(first_batches.at(concat(rank)).get<std::vector<std::int64_t>>(),
                                  [say, speaks] {
                                    if (speaks) say(" has started again from its first batch");
                                  });
}

/// Batches by length cannot be cut anew from a position.
void check_loader_order(const std::string& name, const Source::Order& now,
                        const json::Value& state) {
  const auto order = state.at("order").get<std::string>();
  if (order == now.description || !(now.is_by_length || state.contains("by_length"))) return;
  if (state.at("positions").at("0").get<std::int64_t>() == 0) return;
  throw std::invalid_argument(concat(
      name, " was saved in the middle of an epoch of ", order, "; it now has ", now.description,
      ". Batches by length can change only between epochs: finish this one with the earlier data "
      "and options, and save after it. To use less memory until then, raise --accumulation-steps"));
}

}  // namespace

Stateful loader_state(const std::string& name, const std::shared_ptr<LoaderState>& loader,
                      const Communicator& world, const std::function<bool()>& is_kept_by_program) {
  const auto filler_name = [name, rank = world.rank()](std::size_t index) {
    return concat(name, "/filler/", rank, '/', index);
  };
  const auto save = [name, loader, &world, filler_name](Snapshot& snapshot) {
    std::size_t index = 0;
    for (const at::Tensor& tensor : loader->source->filler())
      snapshot.add_own(filler_name(index++), tensor);
    snapshot.manifest.state[name] = json::Object{
        {"epoch", loader->epoch},
        {"order", loader->source->order().description},
        {"positions", json::Object{{concat(world.rank()), loader->source->position()}}}};
    if (loader->source->order().is_by_length) snapshot.manifest.state[name]["by_length"] = true;
    if (const auto first = loader->source->first_batches(); !first.empty())
      snapshot.manifest.state[name]["first_batches"][concat(world.rank())] = first;
  };
  const auto check = [name, loader](const CheckpointReader& stored) {
    check_loader_order(name, loader->source->order(), stored.manifest().state.at(name));
  };
  const auto load = [name, loader, &world, filler_name,
                     is_kept_by_program](const CheckpointReader& stored) {
    const json::Value& state = stored.manifest().state.at(name);
    const bool is_own = stored.manifest().world_size == world.size();
    const auto position =
        state.at("positions").at(concat(is_own ? world.rank() : 0)).get<std::int64_t>();
    const auto order = state.at("order").get<std::string>();
    const std::string& now = loader->source->order().description;
    if (world.rank() == 0 && order != now) {
      std::cerr << concat("xlaunch: ", name, " had ", order, " and now has ", now,
                          position == 0 ? "\n" : ", so this epoch may repeat or miss some\n");
    }
    loader->set_epoch(state.at("epoch").get<std::int64_t>());
    loader->source->seek(position, is_own);
    if (state.contains("first_batches") && !is_kept_by_program())
      watch_stream(name, *loader, world.rank(), state.at("first_batches"), is_own);
    std::vector<at::Tensor> filler;
    while (stored.has(filler_name(filler.size())))
      filler.push_back(stored.whole(filler_name(filler.size())));
    if (!filler.empty()) loader->source->set_filler(filler);
  };
  return {name, save, check, load};
}

}  // namespace xlaunch::detail
