#pragma once

#include <string>
#include <vector>

#include "xlaunch/loader.h"

namespace xlaunch::detail {

constexpr std::int64_t kLargestBatch = std::int64_t{1} << 26;

inline std::int64_t divide_up(std::int64_t amount, std::int64_t by) {
  return (amount + by - 1) / by;
}

/// Throws, naming the option, unless all can take effect on a data set of this size.
void check_loader_options(const LoaderOptions& options, std::int64_t samples);

/// How many samples an epoch has, before `drop_last`.
inline std::int64_t epoch_size(const LoaderOptions& options, std::int64_t samples) {
  return options.samples_per_epoch > 0 ? options.samples_per_epoch : samples;
}

/// What must be the same on all ranks, a line for each option.
std::vector<std::string> describe_loader_options(const LoaderOptions& options,
                                                 std::int64_t samples);

/// What a position in an epoch is relative to. Checkpoints compare it, so it may never change.
std::string describe_sample_order(const LoaderOptions& options, std::int64_t samples);

}  // namespace xlaunch::detail
