#pragma once

#include <map>
#include <optional>

#include "runtime/data/sampler.h"

namespace xlaunch::detail {

/// While one exists, `sample_generator` on its thread serves that share of a batch.
class SampleSeeds {
 public:
  SampleSeeds(std::uint64_t seed, const Sampler::Share& share);
  SampleSeeds(const SampleSeeds&) = delete;
  SampleSeeds& operator=(const SampleSeeds&) = delete;
  ~SampleSeeds();

  /// With weights, the seed of the index's next draw in this share.
  std::uint64_t take(std::size_t index);

 private:
  std::uint64_t epoch_seed_;
  const Sampler::Share& share_;
  /// The draws of each index that have no generator yet, in order. Made at the first call.
  std::optional<std::multimap<std::size_t, std::size_t>> draws_;
};

}  // namespace xlaunch::detail
