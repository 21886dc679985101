#include "runtime/data/sample_seeds.h"

#include <stdexcept>

#include "lib/base/text.h"
#include "runtime/device/random.h"
#include "runtime/torch_compat/private_calls.h"

namespace xlaunch {
namespace {

/// Set while this thread reads from a data set.
thread_local detail::SampleSeeds* present_seeds = nullptr;

constexpr std::uint64_t kSampleStream = 1;

}  // namespace

at::Generator sample_generator(std::size_t index) {
  if (present_seeds == nullptr) {
    throw std::logic_error(
        "sample_generator() works only while a prepared loader reads its data set");
  }
  return detail::torch_private::createCPUGenerator(present_seeds->take(index));
}

namespace detail {

SampleSeeds::SampleSeeds(std::uint64_t seed, const Sampler::Share& share)
    : epoch_seed_(mix_seed({seed, static_cast<std::uint64_t>(share.info.epoch), kSampleStream})),
      share_(share) {
  present_seeds = this;
}

SampleSeeds::~SampleSeeds() { present_seeds = nullptr; }

std::uint64_t SampleSeeds::take(std::size_t index) {
  if (share_.draws.empty()) return mix_seed({epoch_seed_, index});
  if (!draws_) {
    draws_.emplace();
    for (std::size_t i = 0; i < share_.draws.size(); ++i)
      draws_->emplace(share_.indices[i], share_.draws[i]);
  }
  // Any further call would take the seed of a draw that another layout gives to another rank.
  const auto draw = draws_->lower_bound(index);
  if (draw == draws_->end() || draw->first != index) {
    throw std::logic_error(
        concat("sample_generator(", index,
               ") was called more often than that sample was drawn; with weights, call it once "
               "in get(index), with that index, and keep the generator"));
  }
  return mix_seed({epoch_seed_, index, draws_->extract(draw).mapped()});
}

}  // namespace detail
}  // namespace xlaunch
