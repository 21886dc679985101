#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/contract/settings.h"

namespace xlaunch::slurm {

/// An option of sbatch, by its long name.
struct Directive {
  std::string name;
  std::optional<std::string> value;

  [[nodiscard]] std::string argument() const;
  /// The #SBATCH line, quoted so that sbatch reads the value back unchanged.
  [[nodiscard]] std::string line() const;
};

/// What the settings ask of SLURM. `log_folder` is absolute. Throws UsageError.
std::vector<Directive> make_directives(const Settings& settings, std::string_view usual_job_name,
                                       const std::filesystem::path& log_folder);

bool has_directive(const std::vector<Directive>& directives, std::string_view name);
bool asks_for_gpus(const std::vector<Directive>& directives);

/// Where those directives send a job's output.
std::filesystem::path log_file(const std::filesystem::path& log_folder, std::string_view job_id);

/// How long before its time limit the job is told to save; 0 for never. Throws UsageError for a
/// slurm.time that SLURM would not read, or that leaves no time to train.
std::int64_t seconds_to_save(const Settings& settings);

}  // namespace xlaunch::slurm
