#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch::sweep {

/// What decides a run's result. A folder that was begun with another spec is a different run.
struct RunSpec {
  std::vector<std::string> command;  // with "{out}" for the folder, which may be moved
  std::map<std::string, std::string> settings;

  bool operator==(const RunSpec&) const = default;
  [[nodiscard]] std::string describe() const;
};

/// What may or may not affect the result, so a change is only reported.
using Conditions = std::map<std::string, std::string>;

/// What a sweep keeps in a run's folder, beside the program's own files.
class RunFolder {
 public:
  struct Record {
    RunSpec spec;
    Conditions conditions;
    std::string slurm_task;  // empty for a local run
    std::string begun_as;    // the first spec, if the run resumed under a changed one
  };

  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path log() const { return path_ / "xlaunch.log"; }
  [[nodiscard]] std::filesystem::path exit_file() const { return path_ / "xlaunch.exit"; }

  /// Nothing if it was never begun. Throws UsageError for a damaged or a newer record.
  [[nodiscard]] std::optional<Record> record() const;
  /// Nothing while it runs, or if it was killed before its exit code could be recorded.
  [[nodiscard]] std::optional<int> exit_code() const;
  [[nodiscard]] bool has_files_of_program() const;
  /// Of the latest attempt.
  [[nodiscard]] std::vector<std::string> last_lines() const;

  /// Records an attempt, and clears the exit code of the one before.
  void begin(const RunSpec& spec, const Conditions& conditions,
             const std::string& slurm_task = "") const;
  void end(int exit_code) const;

 private:
  std::filesystem::path path_;
};

}  // namespace xlaunch::sweep
