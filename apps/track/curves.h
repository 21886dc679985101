#pragma once

#include "apps/common/runs/metrics_line.h"
#include "apps/track/mlflow_run.h"
#include "apps/track/notes.h"

namespace xlaunch::track {

/// For MLflow, which refuses a time before 1970.
std::int64_t to_milliseconds(double seconds);

/// One pass over a log, from its first line. MLflow cannot delete a point, so each metric is sent
/// only from beyond the last step that the server has of it.
class Curves {
 public:
  explicit Curves(Notes& notes) : notes_(notes) {}

  /// `default_time` is for a line that has none.
  void send(std::string_view text, double default_time, MlflowRun& run);
  /// Tags that give the true names of the metrics that MLflow knows by others.
  [[nodiscard]] Texts renamed() const;

 private:
  struct Curve {
    std::string key;
    std::optional<std::int64_t> last_step;  // in the log
  };

  Curve& curve_of(std::size_t name);
  void send_point(std::size_t name, const MlflowRun::Point& point, MlflowRun& run);

  Notes& notes_;
  MetricsParser parser_;
  std::map<std::size_t, Curve> curves_;
  Texts names_;  // by key
  std::int64_t lines_ = 0;
  std::optional<std::int64_t> step_;
};

}  // namespace xlaunch::track
