#include <algorithm>
#include <filesystem>
#include <iostream>

#include "apps/common/options/host_choice.h"
#include "apps/common/options/host_list.h"
#include "apps/common/options/run_options.h"
#include "apps/common/options/translation.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr const char* kUsualHostfile = "/job/hostfile";

/// Scripts pass deepspeed's defaults, an empty text and -1, for what they leave open.
std::optional<FlagValue> unless_open(std::optional<FlagValue> flag, std::string_view open = "") {
  return flag && trim(flag->text) == open ? std::nullopt : std::move(flag);
}

std::optional<int> read_count(const std::optional<FlagValue>& flag, int most) {
  if (!flag) return std::nullopt;
  const std::int64_t count = parse_integer(trim(flag->text)).value_or(0);
  if (count < 1 || count > most) flag->refuse(concat("it takes a whole number from 1 to ", most));
  return static_cast<int>(count);
}

/// Takes the hostfile out of the line, as the chosen hosts replace it.
std::optional<FlagValue> take_hostfile(Translation& translation) {
  if (!translation.may_use_ssh) return std::nullopt;
  const Settings settings = translation.settings();
  CommandLine& line = translation.line;
  std::optional<FlagValue> file = line.find("hostfile");
  if (!file && settings.origin("cluster.hosts")) return std::nullopt;
  if (settings.origin("cluster.hostfile")) {
    file = {settings.text("cluster.hostfile"), "--hostfile"};
  } else if (std::error_code absent; std::filesystem::is_regular_file(kUsualHostfile, absent)) {
    file = {kUsualHostfile, "--hostfile"};
  }
  if (line.has("hosts")) throw UsageError("--hosts: there is a hostfile too; keep one of the two");
  line.flags.erase("hostfile");
  return unless_open(unless_open(file), "/dev/null");
}

void stay_here(const HostChoice& choice, Translation& translation) {
  // A choice of this machine also wins over the hosts of the config file and of a PBS or LSF job.
  if (choice.hostfile || choice.filter)
    translation.set("cluster.hosts", "none", choice.filter ? choice.filter->origin : "--hostfile");
  for (const char* name : {"launcher", "launcher-args"}) {
    if (const auto flag = unless_open(translation.find(name)))
      translation.notes.push_back(flag->origin + ": no other host is started from here");
  }
}

void translate_hosts(Translation& translation) {
  if (const auto file = translation.find("hostfile")) translation.set_flag("hostfile", *file);
  const auto include = unless_open(translation.find("include"));
  const auto exclude = unless_open(translation.find("exclude"));
  const auto nodes = unless_open(translation.find("num-nodes"), "-1");
  auto gpus = unless_open(translation.find("num-gpus"), "-1");
  if (!gpus) gpus = unless_open(translation.find("num-accelerators"), "-1");
  const auto filter = include ? include : exclude;
  for (const auto& other : {include ? exclude : std::nullopt, nodes, gpus}) {
    if (!filter || !other) continue;
    throw UsageError(concat(filter->origin, " cannot go with ", other->origin,
                            ", here or under deepspeed; keep one of the two"));
  }
  // sbatch has an --exclude and an -e too.
  if (filter && !translation.may_use_ssh) {
    throw UsageError(concat(filter->origin, " is deepspeed's choice of hosts and GPUs, which the ",
                            "scheduler makes here; leave it out. An option of sbatch is written ",
                            "as in --directive exclude=NODES"));
  }
  const HostChoice choice{.hostfile = take_hostfile(translation),
                          .filter = filter,
                          .filter_excludes = exclude.has_value(),
                          .nodes = read_count(nodes, 65536),
                          .processes = read_count(gpus, 1024),
                          .launcher = translation.find("launcher"),
                          .is_started_on_each = translation.find("no-ssh").has_value(),
                          .uses_ssh_for_one = translation.find("force-multi").has_value()};
  if (gpus) translation.set("hardware.processes", gpus->text, gpus->origin);
  if (nodes && !choice.hostfile) translation.set("cluster.nodes", nodes->text, nodes->origin);
  if (!choose_hosts(choice, translation)) {
    stay_here(choice, translation);
    return;
  }
  // deepspeed numbers the hosts itself, and reads the flag only with --no_ssh.
  translation.line.flags.erase("node-rank");
  translation.add_folder_to_python_path(/*goes_first=*/true);
  if (const auto options = unless_open(translation.find("launcher-args"))) {
    options->refuse("xlaunch runs ssh and not pdsh; give ssh's options in --ssh-command");
  }
}

void translate_ssh_port(const FlagValue& flag, Translation& translation) {
  const auto port = read_count(flag, 65535);
  const Settings settings = translation.allocated_settings();
  if (read_hosts(settings).empty()) {
    translation.notes.push_back(flag.origin + ": no host is reached through ssh");
    return;
  }
  translation.line.flags["ssh-command"] = {
      concat(settings.text("cluster.ssh_command"), " -p ", port.value_or(0)), flag.origin};
}

}  // namespace

void note_missing_local_rank(const CommandLine& line) {
  // Nearly every line of torchrun's has the first, and a node of an ssh job the second.
  if (line.has("nproc-per-node") || line.has("report-once") || line.has("pass-local-rank")) return;
  const auto names_deepspeed = [](const std::string& word) {
    return word.starts_with("--deepspeed");
  };
  if (!runs_python(line) || std::ranges::none_of(line.program, names_deepspeed)) return;
  std::cerr << "xlaunch: the script gets LOCAL_RANK, and not the argument --local_rank=N that "
               "deepspeed adds; --pass-local-rank adds it, and --no_local_rank hides this note\n";
}

void translate_deepspeed(Translation& translation) {
  translate_hosts(translation);
  if (const auto port = translation.find("ssh-port")) translate_ssh_port(*port, translation);
  if (const auto folder = unless_open(translation.find("enable-each-rank-log"), "None")) {
    translation.set_flag("log-dir", *folder);
    translation.set_flag("redirects", {"3", folder->origin});
  }
  if (const auto flag = translation.find("bind-cores-to-rank"))
    translation.set("hardware.numa_binding", "exclusive", flag->origin);
  // A binary reads LOCAL_RANK, and would stop at an argument that it does not know.
  if (runs_python(translation.line) && !translation.find("no-local-rank"))
    translation.set_flag("pass-local-rank", {"true", "--pass-local-rank"});
}

}  // namespace xlaunch
