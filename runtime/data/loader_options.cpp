#include "runtime/data/loader_options.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

/// Of the samples that are batched by length, and of their lengths: both fit one 64-bit key.
constexpr std::int64_t kLengthLimit = (std::int64_t{1} << 32) - 1;

template <typename... Parts>
[[noreturn]] void refuse_option(const Parts&... parts) {
  throw std::invalid_argument(concat(parts...));
}

template <typename Number>
std::string describe_list(const char* name, const std::vector<Number>& list) {
  if (list.empty()) return concat("no ", name);
  return concat(name, " with checksum ", crc32c(list.data(), list.size() * sizeof(Number)));
}

void require_one_each(const char* name, std::size_t given, std::int64_t samples) {
  if (std::cmp_equal(given, samples)) return;
  refuse_option("the loader has ", given, ' ', name, " for ", samples,
                " samples; give one for each sample of the whole data set");
}

void check_batch_size(const LoaderOptions& options) {
  const std::int64_t global = options.global_batch_size;
  const std::int64_t per_rank = options.batch_size_per_rank;
  if (options.global_batch_tokens == 0) {
    const std::int64_t given = std::max(global, per_rank);
    if (std::min(global, per_rank) == 0 && given > 0 && given <= kLargestBatch) return;
    refuse_option("a loader takes either global_batch_size or batch_size_per_rank, from 1 to ",
                  kLargestBatch, "; they are ", global, " and ", per_rank);
  }
  if (options.global_batch_tokens < 0)
    refuse_option("global_batch_tokens must be above 0, not ", options.global_batch_tokens);
  if (global != 0 || per_rank != 0) {
    refuse_option("global_batch_tokens takes the place of ",
                  global != 0 ? "global_batch_size" : "batch_size_per_rank", "; give one of them");
  }
  if (options.lengths.empty()) refuse_option("global_batch_tokens needs the samples' lengths");
  if (options.drop_last)
    refuse_option("with global_batch_tokens, updates have no one size; turn drop_last off");
}

void check_weights(const LoaderOptions& options, std::int64_t samples) {
  if (options.weights.empty()) {
    if (options.samples_per_epoch == 0) return;
    refuse_option("samples_per_epoch needs weights; without them an epoch has every sample once");
  }
  require_one_each("weights", options.weights.size(), samples);
  if (!options.shuffle) refuse_option("weights draw samples at random; leave shuffle on");
  constexpr std::int64_t kMostDraws = std::int64_t{1} << 36;  // times kLargestBatch, it fits
  if (options.samples_per_epoch < 0 || options.samples_per_epoch > kMostDraws) {
    refuse_option("samples_per_epoch must be from 1 to ", kMostDraws, ", not ",
                  options.samples_per_epoch);
  }
  double total = 0;
  for (std::int64_t index = 0; index < samples; ++index) {
    const double weight = options.weights[index];
    if (!std::isfinite(weight) || weight < 0)
      refuse_option("weights[", index, "] is ", weight, "; a weight must be finite, and 0 or more");
    total += weight;
  }
  if (total < 1e-300 || total > 1e300)
    refuse_option("the weights add up to ", total, "; their sum must be from 1e-300 to 1e300");
}

void check_lengths(const LoaderOptions& options, std::int64_t samples) {
  if (options.lengths.empty()) return;
  require_one_each("lengths", options.lengths.size(), samples);
  if (samples > kLengthLimit)
    refuse_option("lengths are for at most ", kLengthLimit, " samples, not ", samples);
  if (options.batch_size_per_rank > 0) {
    refuse_option(
        "with lengths, batch_size_per_rank would tie an epoch to one number of ranks; give "
        "global_batch_size or global_batch_tokens");
  }
  const std::int64_t budget = options.global_batch_tokens;
  for (std::int64_t index = 0; index < samples; ++index) {
    const std::int64_t length = options.lengths[index];
    if (length < 0 || length > kLengthLimit) {
      refuse_option("lengths[", index, "] is ", length, "; a length must be from 0 to ",
                    kLengthLimit);
    }
    if (budget > 0 && length > budget && (options.weights.empty() || options.weights[index] > 0)) {
      refuse_option("lengths[", index, "] is ", length, ", and global_batch_tokens is only ",
                    budget, "; raise that, or shorten the sample or leave it out");
    }
  }
}

}  // namespace

void check_loader_options(const LoaderOptions& options, std::int64_t samples) {
  if (samples == 0) refuse_option("the data set is empty");
  check_batch_size(options);
  check_weights(options, samples);
  check_lengths(options, samples);
}

std::vector<std::string> describe_loader_options(const LoaderOptions& options,
                                                 std::int64_t samples) {
  return {concat(samples, " samples"),
          concat("global_batch_size ", options.global_batch_size),
          concat("batch_size_per_rank ", options.batch_size_per_rank),
          concat("shuffle ", options.shuffle),
          concat("drop_last ", options.drop_last),
          describe_list("weights", options.weights),
          concat("samples_per_epoch ", options.samples_per_epoch),
          describe_list("lengths", options.lengths),
          concat("global_batch_tokens ", options.global_batch_tokens)};
}

std::string describe_sample_order(const LoaderOptions& options, std::int64_t samples) {
  std::string order =
      options.weights.empty()
          ? concat(samples, options.shuffle ? " shuffled samples" : " samples in order")
          : concat(epoch_size(options, samples), " draws by ",
                   describe_list("weights", options.weights));
  if (options.lengths.empty()) return order;
  return concat(order, ", batched by ", describe_list("lengths", options.lengths),
                options.global_batch_tokens > 0
                    ? concat(", global_batch_tokens ", options.global_batch_tokens)
                    : concat(", global_batch_size ", options.global_batch_size),
                options.drop_last ? ", drop_last" : "");
}

}  // namespace xlaunch::detail
