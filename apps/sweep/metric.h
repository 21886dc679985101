#pragma once

#include "apps/sweep/request.h"

namespace xlaunch::sweep {

struct Measurement {
  std::optional<double> value;
  std::string problem;  // why there is none, or what was passed over
};

/// From a file with a JSON object on each line. It never falls back to an earlier value when the
/// one that counts is NaN or unreadable.
Measurement read_metric(const std::filesystem::path& file, const std::string& name, Take take);

}  // namespace xlaunch::sweep
