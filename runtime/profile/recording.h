#pragma once

#include <filesystem>
#include <optional>

#include "lib/contract/settings.h"
#include "runtime/comm/communicator.h"
#include "runtime/profile/timeline.h"
#include "runtime/torch_compat/kineto.h"

namespace xlaunch::detail {

/// What this rank records for a profile, from when it is made.
class ProfileRecording {
 public:
  ProfileRecording(Communicator& world, NumberRange wanted);
  ProfileRecording(const ProfileRecording&) = delete;
  ProfileRecording& operator=(const ProfileRecording&) = delete;
  ~ProfileRecording();

  /// What has happened so far belongs to no update.
  void skip_to_now() { since_ = next_mark_time(); }
  /// What has happened since the last call belongs to this update.
  void end_part_of(std::int64_t update);
  /// The updates that it has, if any.
  [[nodiscard]] std::optional<NumberRange> updates() const;

  /// Once, if it has updates. Rank 0 writes every rank's into one trace in the folder, and returns
  /// the report. Collective.
  std::string collect(const std::filesystem::path& folder);

 private:
  /// Stops libtorch's profiler, and adds what it has of the updates.
  void add_activities(std::vector<TraceSlice>& slices);
  void note_missing_operators(const std::exception& cause);

  Communicator& world_;
  NumberRange wanted_;
  std::optional<KinetoRecording> kineto_;
  std::vector<UpdateSpan> spans_;
  std::vector<std::string> omissions_;  // as in "The trace lacks ..."
  std::int64_t since_ = 0;
};

}  // namespace xlaunch::detail
