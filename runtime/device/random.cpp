#include "runtime/device/random.h"

#include <ATen/Context.h>

namespace xlaunch::detail {
namespace {

std::vector<at::Generator> generators(c10::Device device) {
  std::vector<at::Generator> all{at::globalContext().defaultGenerator(c10::kCPU)};
  if (!device.is_cpu()) all.push_back(at::globalContext().defaultGenerator(device));
  return all;
}

}  // namespace

void seed_generators(c10::Device device, std::uint64_t seed) {
  for (at::Generator& generator : generators(device)) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

void seed_generators_by_rank(c10::Device device, int rank) {
  if (rank == 0) return;
  const std::uint64_t seed = generators(device).front().current_seed();
  seed_generators(device, mix_seed({seed, static_cast<std::uint64_t>(rank)}));
}

RandomState RandomState::of(c10::Device device) {
  RandomState state;
  for (at::Generator& generator : generators(device)) {
    const std::scoped_lock lock(generator.mutex());
    state.states.emplace_back(generator, generator.get_state());
  }
  return state;
}

void RandomState::restore() const {
  for (auto [generator, state] : states) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

}  // namespace xlaunch::detail
