#include "apps/common/slurm/directives.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <iomanip>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {
namespace fs = std::filesystem;
namespace {

struct Reserved {
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view kOneTask = "each node runs one launcher, so use --nnodes and -n";
constexpr std::array<Reserved, 22> kReserved = {{
    {"account", "use --account"},
    {"chdir", "the job runs in the folder that it is submitted from"},
    {"cpus-per-task", "use --cpus-per-task"},
    {"gpus-per-node", "use --gpus-per-node"},
    {"job-name", "use --job-name"},
    {"mem", "use --mem"},
    {"no-requeue", "use --max-requeues 0"},
    {"nodes", "use --nnodes"},
    {"ntasks", kOneTask},
    {"ntasks-per-core", kOneTask},
    {"ntasks-per-gpu", kOneTask},
    {"ntasks-per-node", kOneTask},
    {"ntasks-per-socket", kOneTask},
    {"open-mode", "a requeued job adds to its log"},
    {"output", "use --job-log-dir"},
    {"partition", "use --partition"},
    {"requeue", "use --max-requeues"},
    {"signal", "use --save-before"},
    {"test-only", "pipe --dry-run into `sbatch --test-only`"},
    {"time", "use --time"},
    {"wait", "use `xlaunch slurm --wait`; a sweep waits by itself"},
    {"wrap", "use --setup for further commands"},
}};

[[noreturn]] void refuse(const Settings& settings, std::string_view key, std::string_view text,
                         std::string_view remedy) {
  const auto origin = settings.origin(key);
  throw UsageError(
      concat(origin ? *origin + ": " : "", key, " cannot hold ", quote(text), "; ", remedy));
}

std::string one_line(const Settings& settings, std::string_view key, std::string text) {
  if (std::ranges::any_of(text, is_control)) {
    refuse(settings, key, text, "an #SBATCH line takes no line break or control character");
  }
  return text;
}

/// "--qos=high", "--qos high", "qos=high" or "--exclusive".
Directive parse_directive(const Settings& settings, const std::string& written) {
  constexpr std::string_view kKey = "slurm.directives";
  const std::string text =
      one_line(settings, kKey, written.substr(written.starts_with("--") ? 2 : 0));
  const std::size_t end = text.find_first_of("= ");
  Directive directive{text.substr(0, end)};
  if (end != std::string::npos) directive.value = trim(std::string_view(text).substr(end + 1));
  const std::string& name = directive.name;
  if (name.size() < 2 || name.front() == '-' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
    refuse(settings, kKey, written, "write one long option of sbatch, such as --qos=high");
  }
  for (const Reserved& reserved : kReserved) {
    // sbatch accepts prefixes, but --gpus is an option of its own.
    if (reserved.name.starts_with(name) && name != "gpus") {
      refuse(settings, kKey, written, reserved.remedy);
    }
  }
  return directive;
}

std::string log_pattern(const Settings& settings, const fs::path& folder) {
  if (std::ranges::any_of(folder.string(), [](char c) { return c == '\\' || is_control(c); })) {
    refuse(settings, "slurm.log_dir", folder.string(),
           "SLURM cannot log where the path has a backslash or a control character, so choose "
           "another --job-log-dir");
  }
  return log_file(boost::replace_all_copy(folder.string(), "%", "%%"), "%j");
}

/// Without these SLURM would give all of a node's processes one CPU and no GPU.
void add_hardware(const Settings& settings, const std::vector<Directive>& users,
                  std::vector<Directive>& directives) {
  auto processes = parse_integer(settings.text("hardware.processes"));
  std::string gpus =
      one_line(settings, "slurm.gpus_per_node", settings.text("slurm.gpus_per_node"));
  if (gpus.empty() && processes && settings.text("hardware.device") == "cuda" &&
      !asks_for_gpus(users)) {
    gpus = std::to_string(*processes);
  }
  if (!gpus.empty() && gpus != "0") {
    directives.push_back({"gpus-per-node", gpus});
    if (!processes) processes = parse_integer(gpus.substr(gpus.rfind(':') + 1));
  }
  if (const std::string cpus = settings.text("slurm.cpus_per_task"); cpus != "auto") {
    directives.push_back({"cpus-per-task", cpus});
  } else if (!has_directive(users, "exclusive") && !has_directive(users, "cpus-per-gpu")) {
    if (processes) {
      directives.push_back({"cpus-per-task", std::to_string(*processes)});
    } else if (asks_for_gpus(users) && !has_directive(users, "cpus-per-task")) {
      directives.push_back({"cpus-per-gpu", "1"});
    }
  }
}

}  // namespace

std::string Directive::argument() const { return concat("--", name, value ? '=' + *value : ""); }

std::string Directive::line() const {
  if (!value || value->find_first_of(" \"'\\#") == std::string::npos) {
    return "#SBATCH " + argument();
  }
  return concat("#SBATCH --", name, '=', std::quoted(*value));
}

bool has_directive(const std::vector<Directive>& directives, std::string_view name) {
  return std::ranges::count(directives, name, &Directive::name) > 0;
}

bool asks_for_gpus(const std::vector<Directive>& directives) {
  return std::ranges::any_of(directives, [](const Directive& directive) {
    return directive.name.starts_with("gpus") ||
           (directive.name == "gres" &&
            directive.value.value_or("").find("gpu") != std::string::npos);
  });
}

fs::path log_file(const fs::path& log_folder, std::string_view job_id) {
  return log_folder / concat("slurm-", job_id, ".out");
}

std::vector<Directive> make_directives(const Settings& settings, std::string_view usual_job_name,
                                       const fs::path& log_folder) {
  std::vector<Directive> users;
  for (const std::string& line : split(settings.text("slurm.directives"), '\n')) {
    if (!line.empty()) users.push_back(parse_directive(settings, line));
  }
  std::string name = one_line(settings, "slurm.job_name", settings.text("slurm.job_name"));
  if (name.empty())
    std::ranges::replace_copy_if(usual_job_name, std::back_inserter(name), is_control, '_');

  std::vector<Directive> directives = {
      {"job-name", name}, {"nodes", settings.text("cluster.nodes")}, {"ntasks-per-node", "1"}};
  add_hardware(settings, users, directives);
  for (const char* key : {"slurm.memory", "slurm.time", "slurm.partition", "slurm.account"}) {
    const std::string text = one_line(settings, key, std::string(trim(settings.text(key))));
    if (!text.empty()) directives.push_back({std::string(find_setting(key)->flag), text});
  }
  directives.push_back({"output", log_pattern(settings, log_folder)});
  directives.push_back({"open-mode", "append"});
  directives.push_back({settings.integer("slurm.max_requeues") > 0 ? "requeue" : "no-requeue"});
  if (const std::int64_t seconds = seconds_to_save(settings); seconds > 0) {
    directives.push_back({"signal", concat("B:USR1@", seconds)});
  }
  directives.insert(directives.end(), users.begin(), users.end());
  return directives;
}

}  // namespace xlaunch::slurm
