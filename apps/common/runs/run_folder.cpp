#include "apps/common/runs/run_folder.h"

#include <algorithm>
#include <fstream>

#include "apps/common/text/quoting.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::sweep {
namespace fs = std::filesystem;
namespace {

constexpr int kRecordVersion = 1;
constexpr std::string_view kRecordName = "xlaunch.json";
constexpr std::string_view kAttemptMark = "xlaunch: starting ";
constexpr std::string_view kReportMark = "xlaunch: rank ";
constexpr std::size_t kLastLines = 15;
constexpr std::streamoff kTailBytes = 8192;
constexpr std::streamoff kLargestRecord = 16 << 20;

/// At most the last `limit` bytes; none of a missing file.
std::string read_end(const fs::path& path, std::streamoff limit) {
  if (!fs::is_regular_file(path)) return "";
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) throw UsageError(concat("cannot read ", path.string(), ": ", error_text(errno)));
  file.seekg(-std::min<std::streamoff>(file.tellg(), limit), std::ios::end);
  return concat(file.rdbuf());
}

}  // namespace

std::string RunSpec::describe() const {
  std::string text = bash_words(command);
  for (const auto& [key, value] : settings) text += concat(", ", key, " = ", value);
  return text;
}

std::optional<RunFolder::Record> RunFolder::record() const {
  const fs::path path = path_ / kRecordName;
  if (!fs::exists(path)) return std::nullopt;
  try {
    const json::Value stored = json::parse(read_end(path, kLargestRecord));
    if (json::member(stored, "version").get<int>() > kRecordVersion) {
      throw UsageError(concat(path.string(), " was written by a newer xlaunch; upgrade this one"));
    }
    return Record{{json::member(stored, "command").get<decltype(RunSpec::command)>(),
                   json::member(stored, "settings").get<decltype(RunSpec::settings)>()},
                  json::member(stored, "conditions").get<Conditions>(),
                  json::member(stored, "slurm_task").get<std::string>(),
                  json::member(stored, "begun_as").get<std::string>()};
  } catch (const json::Error& error) {
    throw UsageError(concat(path.string(), " is damaged (", error.what(),
                            "); delete that file, and start the run again with --allow-changes"));
  }
}

std::optional<int> RunFolder::exit_code() const {
  const auto code = parse_integer(trim(read_end(exit_file(), kTailBytes)));
  return code ? std::optional(static_cast<int>(std::clamp<std::int64_t>(*code, -1, 255)))
              : std::nullopt;
}

bool RunFolder::has_files_of_program() const {
  return fs::is_directory(path_) &&
         std::ranges::any_of(fs::directory_iterator(path_), [](const fs::directory_entry& entry) {
           const std::string name = entry.path().filename();
           return !name.starts_with("xlaunch.") && !name.starts_with(".xlaunch");
         });
}

std::vector<std::string> RunFolder::last_lines() const {
  std::vector<std::string> lines;
  for (std::string& line : split(read_end(log(), kTailBytes), '\n')) {
    // The launcher's report quotes the lines that matter.
    if (line.starts_with(kAttemptMark) || line.starts_with(kReportMark)) lines.clear();
    if (line.empty() || line.starts_with(kAttemptMark)) continue;
    std::ranges::replace_if(line, is_control, ' ');
    lines.push_back(repair_utf8(line));
  }
  if (lines.size() > kLastLines) lines.erase(lines.begin(), lines.end() - kLastLines);
  return lines;
}

void RunFolder::begin(const RunSpec& spec, const Conditions& conditions,
                      const std::string& slurm_task) const {
  std::string begun_as;
  if (const auto earlier = record(); earlier && has_files_of_program()) {
    begun_as = earlier->begun_as.empty() && earlier->spec != spec ? earlier->spec.describe()
                                                                  : earlier->begun_as;
  }
  // It exists from now on, as NFS may go on hiding a file that it once found missing.
  replace_file(exit_file(), "");
  replace_file(path_ / kRecordName, json::write(json::Object{{"version", kRecordVersion},
                                                             {"command", spec.command},
                                                             {"settings", spec.settings},
                                                             {"conditions", conditions},
                                                             {"slurm_task", slurm_task},
                                                             {"begun_as", begun_as}}) +
                                        '\n');
  const std::string last_byte = read_end(log(), 1);
  std::ofstream file(log(), std::ios::app);
  file << (last_byte.empty() || last_byte == "\n" ? "" : "\n") << kAttemptMark << spec.describe()
       << '\n';
  if (!file.flush())
    throw std::system_error(errno, std::generic_category(), "cannot write " + log().string());
}

void RunFolder::end(int exit_code) const { replace_file(exit_file(), concat(exit_code, '\n')); }

}  // namespace xlaunch::sweep
