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
        {"order", loader->source->describe_order()},
        {"positions", json::Object{{concat(world.rank()), loader->source->position()}}}};
    if (const auto first = loader->source->first_batches(); !first.empty())
      snapshot.manifest.state[name]["first_batches"][concat(world.rank())] = first;
  };
  const auto load = [name, loader, &world, filler_name,
                     is_kept_by_program](const CheckpointReader& stored) {
    const json::Value& state = stored.manifest().state.at(name);

    const auto order = state.at("order").get<std::string>();
    if (world.rank() == 0 && order != loader->source->describe_order()) {
      std::cerr << concat("xlaunch: ", name, " had ", order, " and now has ",
                          loader->source->describe_order(),
                          ", so this epoch may repeat or miss some\n");
    }
    const bool is_own = stored.manifest().world_size == world.size();
    loader->set_epoch(state.at("epoch").get<std::int64_t>());
    loader->source->seek(
        state.at("positions").at(concat(is_own ? world.rank() : 0)).get<std::int64_t>(), is_own);
    if (state.contains("first_batches") && !is_kept_by_program())
      watch_stream(name, *loader, world.rank(), state.at("first_batches"), is_own);
    std::vector<at::Tensor> filler;
    while (stored.has(filler_name(filler.size())))
      filler.push_back(stored.whole(filler_name(filler.size())));
    if (!filler.empty()) loader->source->set_filler(filler);
  };
  return {name, save, nullptr, load};
}

}  // namespace xlaunch::detail
