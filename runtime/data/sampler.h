#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/data/batch_tracker.h"
#include "runtime/data/length_buckets.h"
#include "xlaunch/loader.h"

namespace xlaunch::detail {

/// Which samples a rank reads, as arithmetic alone: any batch of any epoch can be had at once, and
/// no list of an epoch's samples is ever held. Copies are cheap, and any thread may use one.
///
/// A position counts the samples of an epoch. With lengths, each update takes as many positions as
/// the largest has samples.
class Sampler {
 public:
  struct Ranks {
    int rank;
    int size;
    std::int64_t accumulation_steps;
  };
  struct Share {
    std::vector<std::size_t> indices;
    /// With weights, where an index may come again: the position of each.
    std::vector<std::size_t> draws;
    BatchInfo info;
  };

  Sampler(std::int64_t samples, const LoaderOptions& options, Ranks ranks, std::uint64_t seed);

  [[nodiscard]] std::int64_t updates_per_epoch() const;

  /// An epoch from this position on, as for a resumed run, whose batch size may differ.
  [[nodiscard]] Sampler from(std::int64_t epoch, std::int64_t position) const;
  [[nodiscard]] std::int64_t epoch() const { return epoch_; }
  /// The positions of the first batch, of the one after a batch, and of none.
  [[nodiscard]] std::int64_t begin() const { return first_; }
  [[nodiscard]] std::int64_t after(std::int64_t position) const;
  [[nodiscard]] std::int64_t end() const { return end_; }
  [[nodiscard]] Share share(std::int64_t position) const;

 private:
  /// The update that a position is in.
  struct Update {
    std::int64_t start;
    std::int64_t end;
    std::int64_t next;              // where the following one starts
    std::int64_t micro_batch_size;  // over all ranks
  };
  [[nodiscard]] Update update_at(std::int64_t position) const;
  [[nodiscard]] std::uint64_t key() const;
  /// Replaces each position, all of the update that has `start`, by the index of its sample.
  void find_samples(std::int64_t start, std::span<std::size_t> positions) const;

  std::int64_t positions_ = 0;
  std::int64_t update_size_ = 0;
  std::int64_t epoch_ = 0;
  std::int64_t first_ = 0;
  std::int64_t end_ = 0;
  Ranks ranks_;
  bool shuffle_;
  bool drop_last_;
  bool is_weighted_;
  bool has_budget_;
  std::uint64_t seed_;
  std::shared_ptr<const LengthBuckets> buckets_;
  std::shared_ptr<const WeightTable> weights_;  // unless the buckets have them
};

}  // namespace xlaunch::detail
