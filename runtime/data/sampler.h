#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/data/batch_tracker.h"
#include "xlaunch/loader.h"

namespace xlaunch::detail {

/// Which samples a rank reads, as arithmetic alone: any batch of any epoch can be had at once, and
/// no list of the samples is ever held.
class Sampler {
 public:
  struct Ranks {
    int rank;
    int size;
    std::int64_t accumulation_steps;
  };
  struct Share {
    std::vector<std::size_t> indices;
    BatchInfo info;
  };

  Sampler(std::int64_t samples, const LoaderOptions& options, Ranks ranks, std::uint64_t seed);

  [[nodiscard]] std::int64_t updates_per_epoch() const;
  [[nodiscard]] std::string describe_order() const;

  /// The same order from this position on, for a resumed run, whose batch size may differ.
  [[nodiscard]] Sampler from(std::int64_t position) const;
  [[nodiscard]] std::int64_t batches() const;
  [[nodiscard]] std::int64_t position_of(std::int64_t batch) const;
  [[nodiscard]] Share share(std::int64_t epoch, std::int64_t batch) const;

 private:
  std::int64_t samples_;
  std::int64_t first_ = 0;
  std::int64_t samples_per_epoch_ = 0;  // from `first_` on
  std::int64_t update_size_ = 0;
  std::int64_t micro_batch_size_ = 0;  // over all ranks
  Ranks ranks_;
  bool shuffle_;
  bool drop_last_;
  std::uint64_t seed_;
};

/// Replaces each position by what the key's permutation of 0 to `size` - 1 has there.
/// Checkpoints store positions, so the permutation may never change.
void permute(std::span<std::size_t> positions, std::uint64_t size, std::uint64_t key);

}  // namespace xlaunch::detail
