#include "runtime/data/length_buckets.h"

#include <algorithm>
#include <cmath>

#include "runtime/data/loader_options.h"
#include "runtime/data/permutation.h"
#include "runtime/device/random.h"

namespace xlaunch::detail {
namespace {

constexpr std::uint64_t kLowHalf = 0xffffffff;

std::uint64_t sort_key(std::uint64_t length, std::uint64_t index) { return ~length << 32U | index; }
std::int64_t length_in(std::uint64_t key) { return static_cast<std::int64_t>(~key >> 32U); }

enum BucketStream : std::uint8_t { kOrderOfUpdates, kOrderInBucket };

}  // namespace

LengthBuckets::LengthBuckets(const LoaderOptions& options) : shuffle_(options.shuffle) {
  sorted_.reserve(options.lengths.size());
  for (std::size_t index = 0; index < options.lengths.size(); ++index) {
    if (options.weights.empty() || options.weights[index] > 0)
      sorted_.push_back(sort_key(options.lengths[index], index));
  }
  std::ranges::sort(sorted_);  // no two keys are equal, so every library gives this order
  cut(options);
  if (!options.weights.empty()) {
    weigh(options);
  } else if (options.drop_last) {
    updates_ = std::ssize(sorted_) / options.global_batch_size;
  }
}

void LengthBuckets::cut(const LoaderOptions& options) {
  // A bucket's lengths are within a sixteenth of its longest, which bounds the padding. Where
  // samples are too few for that it is wider, so that each epoch deals them out differently.
  constexpr std::int64_t kFewestUpdates = 4;
  const std::int64_t most = std::min(kLargestBatch, epoch_size(options, std::ssize(sorted_)));
  for (auto first = sorted_.begin(); first != sorted_.end();) {
    const std::int64_t longest = length_in(*first);
    const std::int64_t size =
        options.global_batch_size > 0
            ? options.global_batch_size
            : std::min(most, options.global_batch_tokens / std::max<std::int64_t>(longest, 1));
    const auto is_similar = [&](std::uint64_t key) { return 16 * length_in(key) >= 15 * longest; };
    const std::int64_t similar = std::partition_point(first, sorted_.end(), is_similar) - first;
    const std::int64_t left = sorted_.end() - first;
    std::int64_t samples = std::max(kFewestUpdates, similar / size) * size;
    if (left - samples < 2 * size) samples = left;
    buckets_.push_back({first - sorted_.begin(), samples, size, updates_});
    updates_ += divide_up(samples, size);
    first += samples;
  }
}

void LengthBuckets::weigh(const LoaderOptions& options) {
  double total = 0;
  std::vector<double> chances;
  for (Bucket& bucket : buckets_) {
    std::vector<double> weights(bucket.samples);
    for (std::int64_t i = 0; i < bucket.samples; ++i)
      weights[i] = options.weights[sorted_[bucket.first + i] & kLowHalf];
    const double sum = bucket.weights.emplace(std::move(weights)).total();
    total += sum;
    // A bucket of larger updates is drawn less often, so that each sample keeps its chance.
    chances.push_back(sum / static_cast<double>(bucket.update_size));
  }
  const double updates_per_draw = bucket_weights_.emplace(std::move(chances)).total() / total;
  const std::int64_t draws = epoch_size(options, std::ssize(options.weights));
  if (const std::int64_t size = options.global_batch_size; size > 0) {
    draws_ = draws;
    updates_ = options.drop_last ? draws / size : divide_up(draws, size);
  } else {
    updates_ = std::max(1LL, std::llround(updates_per_draw * static_cast<double>(draws)));
  }
}

LengthBuckets::Update LengthBuckets::update(std::uint64_t key, std::int64_t number) const {
  const std::uint64_t order_key = mix_seed({key, kOrderOfUpdates});
  std::size_t place = number;
  if (bucket_weights_) {
    const std::size_t bucket = bucket_weights_->draw(mix_seed({order_key, place}));
    const std::int64_t size = buckets_[bucket].update_size;
    const std::int64_t first = number * largest_update();
    return {bucket, first, draws_ > 0 ? std::min(size, draws_ - first) : size, size};
  }
  if (shuffle_) permute({&place, 1}, updates_, order_key);
  const auto sorted_number = static_cast<std::int64_t>(place);
  const auto bucket =
      std::ranges::upper_bound(buckets_, sorted_number, {}, &Bucket::first_update) - 1;
  const std::int64_t first = (sorted_number - bucket->first_update) * bucket->update_size;
  return {static_cast<std::size_t>(bucket - buckets_.begin()), first,
          std::min(bucket->update_size, bucket->samples - first), bucket->update_size};
}

void LengthBuckets::find_samples(std::uint64_t key, const Update& update,
                                 std::span<std::size_t> offsets) const {
  const Bucket& bucket = buckets_[update.bucket];
  const std::uint64_t bucket_key = mix_seed({key, kOrderInBucket, update.bucket});
  for (std::size_t& offset : offsets) offset += update.first;
  if (bucket.weights) {
    for (std::size_t& offset : offsets)
      offset = bucket.weights->draw(mix_seed({bucket_key, offset}));
  } else if (shuffle_) {
    permute(offsets, bucket.samples, bucket_key);
  }
  for (std::size_t& offset : offsets) offset = sorted_[bucket.first + offset] & kLowHalf;
}

}  // namespace xlaunch::detail
