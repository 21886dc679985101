#include "runtime/data/sampler.h"

#include <algorithm>
#include <numeric>

#include "lib/base/text.h"
#include "runtime/data/loader_options.h"
#include "runtime/data/permutation.h"
#include "runtime/device/random.h"

namespace xlaunch::detail {

Sampler::Sampler(std::int64_t samples, const LoaderOptions& options, Ranks ranks,
                 std::uint64_t seed)
    : ranks_(ranks),
      shuffle_(options.shuffle),
      drop_last_(options.drop_last),
      is_weighted_(!options.weights.empty()),
      has_budget_(options.global_batch_tokens > 0),
      seed_(seed) {
  check_loader_options(options, samples);
  if (options.lengths.empty()) {
    if (is_weighted_) weights_ = std::make_shared<WeightTable>(options.weights);
    update_size_ = options.global_batch_size > 0
                       ? options.global_batch_size
                       : options.batch_size_per_rank * ranks.size * ranks.accumulation_steps;
    positions_ = epoch_size(options, samples);
  } else {
    buckets_ = std::make_shared<LengthBuckets>(options);
    update_size_ = buckets_->largest_update();
    positions_ = buckets_->updates() * update_size_;
  }
  end_ = from(0, 0).end_;
  if (end_ == 0) {
    throw std::invalid_argument(concat("drop_last leaves nothing of ", epoch_size(options, samples),
                                       " samples in updates of ", update_size_,
                                       "; turn it off, or use a smaller batch"));
  }
}

std::int64_t Sampler::updates_per_epoch() const { return divide_up(from(0, 0).end_, update_size_); }

Sampler Sampler::from(std::int64_t epoch, std::int64_t position) const {
  Sampler rest = *this;
  rest.epoch_ = epoch;
  rest.first_ = std::clamp<std::int64_t>(position, 0, positions_);
  rest.end_ = positions_;
  if (!buckets_) {
    if (drop_last_) rest.end_ -= (positions_ - rest.first_) % update_size_;
  } else if (rest.first_ < positions_) {
    // Under another seed, a position in the middle of an update may lie past its samples.
    const Update update = rest.update_at(rest.first_);
    if (rest.first_ >= update.end) rest.first_ = update.next;
  }
  return rest;
}

std::uint64_t Sampler::key() const { return mix_seed({seed_, static_cast<std::uint64_t>(epoch_)}); }

Sampler::Update Sampler::update_at(std::int64_t position) const {
  if (!buckets_) {
    const std::int64_t start = position - (position - first_) % update_size_;
    const std::int64_t end = std::min(start + update_size_, end_);
    return {start, end, end, divide_up(update_size_, ranks_.accumulation_steps)};
  }
  const std::int64_t start = position - position % update_size_;
  const LengthBuckets::Update update = buckets_->update(key(), position / update_size_);
  return {std::max(start, first_), start + update.size, start + update_size_,
          divide_up(update.full_size, ranks_.accumulation_steps)};
}

std::int64_t Sampler::after(std::int64_t position) const {
  const Update update = update_at(position);
  const std::int64_t next = position + update.micro_batch_size;
  return next < update.end ? next : update.next;
}

Sampler::Share Sampler::share(std::int64_t position) const {
  const Update update = update_at(position);
  const std::int64_t length = std::min(update.micro_batch_size, update.end - position);
  // Runs in rank order, so that gathering restores the order, and rank 0 always has samples.
  // Batch norm refuses one sample, so a short batch goes to fewer ranks, in twos, unless that
  // could take a rank past its part of a budget.
  const std::int64_t takers = update.micro_batch_size / 2 >= ranks_.size && !has_budget_
                                  ? std::clamp<std::int64_t>(length / 2, 1, ranks_.size)
                                  : ranks_.size;
  const auto before = [&](std::int64_t rank) {
    return length / takers * std::min(rank, takers) + std::min(rank, length % takers);
  };
  Share share{.info = {.samples = before(ranks_.rank + 1) - before(ranks_.rank),
                       .samples_in_update = update.end - update.start,
                       .opens_update = position == update.start,
                       .closes_update = position + length == update.end,
                       .epoch = epoch_,
                       .first_sample = position}};
  share.indices.resize(share.info.samples);
  std::iota(share.indices.begin(), share.indices.end(), position + before(ranks_.rank));
  if (share.indices.empty())
    share.indices.assign(update.micro_batch_size > ranks_.size ? 2 : 1, position);
  if (is_weighted_) share.draws = share.indices;
  find_samples(position, share.indices);
  return share;
}

void Sampler::find_samples(std::int64_t start, std::span<std::size_t> positions) const {
  const std::uint64_t epoch_key = key();
  if (buckets_) {
    for (std::size_t& position : positions) position %= update_size_;
    buckets_->find_samples(epoch_key, buckets_->update(epoch_key, start / update_size_), positions);
  } else if (weights_) {
    for (std::size_t& position : positions)
      position = weights_->draw(mix_seed({epoch_key, position}));
  } else if (shuffle_) {
    permute(positions, positions_, epoch_key);
  }
}

}  // namespace xlaunch::detail
