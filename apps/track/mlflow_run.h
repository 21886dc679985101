#pragma once

#include "apps/track/description.h"
#include "apps/track/server.h"

namespace xlaunch::track {

/// A run on the server, and what the server has of it. After an Outage that is unknown, so the
/// object must be made anew.
class MlflowRun {
 public:
  struct Point {
    std::int64_t step = 0;
    std::int64_t milliseconds = 0;
    double value = 0;
  };

  /// Finds the run that is tagged with `our_id`, or else makes it.
  MlflowRun(const Server& server, const std::string& experiment, const std::string& our_id,
            const std::string& name, std::int64_t start_milliseconds);

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] bool is_running() const { return status_ == "RUNNING"; }
  [[nodiscard]] const Texts& tags() const { return tags_; }

  /// A param cannot change, so one whose `latest` value differs gets a tag for that.
  void describe(const Texts& params, const Texts& latest, Texts tags);
  void set_state(RunState state, std::optional<std::int64_t> end_milliseconds);

  /// That with the highest step; null for a new metric.
  [[nodiscard]] const Point* last_point(const std::string& key) const;
  /// The time of the latest point, or else of the start.
  [[nodiscard]] std::int64_t last_milliseconds() const;
  /// Its step must be above the last. It may wait for `flush`.
  void add_point(const std::string& key, Point point);
  void flush();

 private:
  void send_texts(const char* kind, const Texts& texts, Texts& sent);

  const Server& server_;
  std::string id_;
  std::string status_;
  std::int64_t start_milliseconds_ = 0;
  std::int64_t end_milliseconds_ = 0;
  Texts params_;
  Texts tags_;
  std::map<std::string, Point> last_points_;
  json::Array unsent_;
  std::size_t unsent_bytes_ = 0;
};

}  // namespace xlaunch::track
