#include "runtime/data/sampler.h"

#include <algorithm>
#include <numeric>

#include "lib/base/text.h"
#include "runtime/device/random.h"

namespace xlaunch::detail {
namespace {

std::int64_t divide_up(std::int64_t amount, std::int64_t by) { return (amount + by - 1) / by; }

}  // namespace

Sampler::Sampler(std::int64_t samples, const LoaderOptions& options, Ranks ranks,
                 std::uint64_t seed)
    : samples_(samples),
      ranks_(ranks),
      shuffle_(options.shuffle),
      drop_last_(options.drop_last),
      seed_(seed) {
  constexpr std::int64_t kLargestBatch = std::int64_t{1} << 26;
  const std::int64_t given = std::max(options.global_batch_size, options.batch_size_per_rank);
  if (std::min(options.global_batch_size, options.batch_size_per_rank) != 0 || given == 0 ||
      given > kLargestBatch) {
    throw std::invalid_argument(concat(
        "a loader takes either global_batch_size or batch_size_per_rank, from 1 to ", kLargestBatch,
        "; they are ", options.global_batch_size, " and ", options.batch_size_per_rank));
  }
  update_size_ =
      options.global_batch_size > 0 ? given : given * ranks.size * ranks.accumulation_steps;
  micro_batch_size_ = divide_up(update_size_, ranks.accumulation_steps);
  samples_per_epoch_ = from(0).samples_per_epoch_;
  if (samples_per_epoch_ == 0) {
    throw std::invalid_argument(samples == 0 ? "the data set is empty"
                                             : concat("drop_last leaves nothing of ", samples,
                                                      " samples in updates of ", update_size_,
                                                      "; turn it off, or use a smaller batch"));
  }
}

std::int64_t Sampler::updates_per_epoch() const {
  return divide_up(samples_per_epoch_, update_size_);
}

std::string Sampler::describe_order() const {
  return concat(samples_, shuffle_ ? " shuffled samples" : " samples in order");
}

Sampler Sampler::from(std::int64_t position) const {
  Sampler rest = *this;
  rest.first_ = std::clamp<std::int64_t>(position, 0, samples_);
  const std::int64_t left = samples_ - rest.first_;
  rest.samples_per_epoch_ = drop_last_ ? left - left % update_size_ : left;
  return rest;
}

std::int64_t Sampler::position_of(std::int64_t batch) const {
  const std::int64_t batches_per_update = divide_up(update_size_, micro_batch_size_);
  return first_ + std::min(samples_per_epoch_, batch / batches_per_update * update_size_ +
                                                   batch % batches_per_update * micro_batch_size_);
}

std::int64_t Sampler::batches() const {
  return samples_per_epoch_ / update_size_ * divide_up(update_size_, micro_batch_size_) +
         divide_up(samples_per_epoch_ % update_size_, micro_batch_size_);
}

Sampler::Share Sampler::share(std::int64_t epoch, std::int64_t batch) const {
  const std::int64_t start = position_of(batch);
  const std::int64_t update_start = start - (start - first_) % update_size_;
  const std::int64_t update_end =
      std::min(update_start + update_size_, first_ + samples_per_epoch_);
  const std::int64_t length = std::min(micro_batch_size_, update_end - start);
  // Runs in rank order, so that gathering restores the order, and rank 0 always has samples.
  // Batch norm refuses one sample, so a short batch goes to fewer ranks, in twos.
  const std::int64_t takers = micro_batch_size_ / 2 >= ranks_.size
                                  ? std::clamp<std::int64_t>(length / 2, 1, ranks_.size)
                                  : ranks_.size;
  const auto before = [&](std::int64_t rank) {
    return length / takers * std::min(rank, takers) + std::min(rank, length % takers);
  };
  Share share{.info = {.samples = before(ranks_.rank + 1) - before(ranks_.rank),
                       .samples_in_update = update_end - update_start,
                       .opens_update = start == update_start,
                       .closes_update = start + length == update_end,
                       .epoch = epoch,
                       .first_sample = start}};
  share.indices.resize(share.info.samples);
  std::iota(share.indices.begin(), share.indices.end(), start + before(ranks_.rank));
  if (share.indices.empty()) share.indices.assign(micro_batch_size_ > ranks_.size ? 2 : 1, start);
  if (shuffle_) {
    permute(share.indices, samples_, mix_seed({seed_, static_cast<std::uint64_t>(epoch)}));
  }
  return share;
}

}  // namespace xlaunch::detail
