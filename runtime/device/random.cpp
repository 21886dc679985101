#include "runtime/device/random.h"

#include <ATen/Context.h>

#include <optional>
#include <utility>

#include "runtime/torch_compat/accelerator.h"

namespace xlaunch::detail {
namespace {

std::vector<at::Generator> generators(c10::Device device) {
  std::vector<at::Generator> all{at::globalContext().defaultGenerator(c10::kCPU)};
  // An XLA device draws its keys from the CPU's.
  if (const at::Generator& own = at::globalContext().defaultGenerator(device); own != all.front())
    all.push_back(own);
  return all;
}

std::uint64_t present_seed() { return generators(c10::kCPU).front().current_seed(); }

/// What libtorch had when this was first called, if the program gave it that.
std::optional<std::uint64_t>& seed_before_runtime() {
  // libtorch starts from 64 random bits, and a person's seed is short.
  static auto seed = present_seed() >> 32U == 0 ? std::optional(present_seed()) : std::nullopt;
  return seed;
}

}  // namespace

bool has_other_seed(std::uint64_t seed) {
  return std::exchange(seed_before_runtime(), std::nullopt).value_or(seed) != seed ||
         present_seed() != seed;
}

void seed_generators(c10::Device device, std::uint64_t seed) {
  seed_before_runtime();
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
    state.entries.push_back(
        {c10::DeviceTypeName(generator.device().type(), true), generator, generator.get_state()});
  }
  return state;
}

void RandomState::restore() const {
  for (auto [name, generator, state] : entries) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

c10::Device device_in_use(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_cpu()) return tensor.device();
  }
  return accelerator_in_use().value_or(c10::kCPU);
}

}  // namespace xlaunch::detail
