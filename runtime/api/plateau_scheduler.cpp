#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <cmath>

#include "lib/base/text.h"
#include "runtime/api/job.h"
#include "xlaunch/optimizer.h"

namespace xlaunch {

PlateauScheduler::PlateauScheduler(std::shared_ptr<detail::Job> job,
                                   torch::optim::ReduceLROnPlateauScheduler& scheduler)
    : job_(std::move(job)), scheduler_(&scheduler) {
  job_->step.plateau_schedulers.insert(&scheduler);
}

double PlateauScheduler::step_with(double metric, double count) const {
  if (!std::isfinite(count) || count < 0)
    throw std::invalid_argument(concat("a metric's count must be from 0 up, not ", count));
  enum Field : std::uint8_t { kMetric, kWeighted, kWeight };
  const detail::RankValues gathered = job_->world->agree(
      "the step of a plateau scheduler", {metric, count > 0 ? metric * count : 0, count});
  if (gathered.sum(kWeight) == 0)
    throw std::invalid_argument("a plateau scheduler was given a count of 0 on every rank");
  // A metric that is global already stays exactly as it is.
  const double mean =
      gathered.same(kMetric) ? metric : gathered.sum(kWeighted) / gathered.sum(kWeight);
  scheduler_->step(static_cast<float>(mean));
  return mean;
}

}  // namespace xlaunch
