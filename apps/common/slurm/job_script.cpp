#include "apps/common/slurm/job_script.h"

#include <algorithm>

#include "apps/common/config/config_file.h"
#include "apps/common/config/settings_toml.h"
#include "apps/common/text/quoting.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {
namespace {

constexpr std::string_view kPreamble = R"sh(
say() { echo "xlaunch: $*" >&2; }
requeues=${SLURM_RESTART_COUNT:-0}
if ((requeues > max_requeues)); then
  say "SLURM has requeued this job $requeues time(s), and the limit is $max_requeues; submit it again."
  exit 75
fi

# USR1 warns of the time limit. With TERM, SLURM signals the nodes itself, and we wait while they save.
warned='' step=''
trap 'warned=1; [[ -z $step ]] || kill -USR1 "$step"' USR1
trap '[[ -n $step ]] || exit 143' TERM
)sh";

constexpr std::string_view kBeforeLaunch = R"sh(
# The launchers admit only those who know this.
XLAUNCH_JOB_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export XLAUNCH_JOB_SECRET

status=75
if [[ -z $warned ]]; then
  # shellcheck disable=SC2016
  srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    --export=ALL --kill-on-bad-exit=0 --wait=0 \
    bash -c 'exec "$@" 3<<<"$FROZEN_CONFIG"' - \
)sh";

constexpr std::string_view kAfterLaunch = R"sh( &
  step=$!
  # A signal ends a wait early.
  while kill -0 "$step" 2>/dev/null; do wait "$step"; done
  wait "$step"
  status=$?
fi

job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
# 75 means that the program has saved its state and can go on from it.
if ((status != 75)); then
  if [[ -n $warned ]] && ((status != 0)); then
    say "the program did not save when SIGUSR1 warned of the time limit, so the job is not requeued." \
      "If it has no checkpoints, use --save-before 0."
  fi
elif [[ $(squeue --noheader --jobs="$job" --format=%T) == COMPLETING ]]; then
  say "SLURM is ending this run, so the job does not requeue itself."
elif ((requeues >= max_requeues)); then
  say "the job has been requeued $requeues time(s), which is the limit; submit it again to go on."
else
  say "requeue $((requeues + 1)) of $max_requeues."
  # With Incomplete, a job that was cancelled a moment ago stays so.
  scontrol requeue Incomplete "$job" || say "SLURM did not requeue the job; submit it again to go on."
fi
)sh";

/// The settings from the config file and variables; flags are passed as flags.
std::string frozen_config(const Settings& settings) {
  const auto is_needed = [](const SettingSpec& spec, const std::string& origin) {
    return !origin.starts_with("--") && !spec.key.starts_with("slurm.") &&
           std::ranges::count(kDecidedBySlurm, spec.key) == 0;
  };
  return settings_toml(filter_settings(settings, is_needed), Defaults::kLeftOut);
}

std::string set_up(const Settings& settings) {
  const std::string lines(trim(settings.text("slurm.setup")));
  if (lines.empty()) return "";
  return concat(
      "\n# Set-up. A command that fails ends the job.\n"
      "trap 'say \"the set-up failed at: $BASH_COMMAND\"' ERR\n"
      "set -e\n",
      lines, "\n\nset +eux\ntrap - ERR\n");
}

std::string comparison(const WatchedFile& file) {
  const std::string name = bash_word(file.name);
  return concat("\nif [[ $(command -p cksum <",
                file.is_on_path ? concat("\"$(type -P -- ", name, ")\"") : name,
                ") != ", in_single_quotes(file.checksum), " ]]; then\n  say ", name,
                " 'has changed since the job was submitted; it runs as it is now.'\nfi\n");
}

std::vector<std::string> launch_words(const BatchJob& job, const std::vector<std::string>& flags) {
  std::vector<std::string> words = {job.launcher, "run", "--config=/dev/fd/3", "--report-once"};
  words.insert(words.end(), flags.begin(), flags.end());
  words.emplace_back("--");
  return words;
}

std::string choice_of_task(const BatchJob& job) {
  std::ostringstream out;
  out << "\ncase $SLURM_ARRAY_TASK_ID in\n";
  for (std::size_t index = 0; index < job.tasks.size(); ++index) {
    const ArrayTask& task = job.tasks[index];
    out << "  " << index << ")\n    task_log=" << bash_word(task.log.string())
        << "\n    task_exit_file=" << bash_word(task.exit_file.string()) << "\n    task_command=("
        << bash_words(launch_words(job, task.flags)) << ' ' << bash_words(task.program)
        << ")\n    ;;\n";
  }
  out << "esac\n"
         "exec >>\"$task_log\" 2>&1\n"
         ": >\"$task_exit_file\"\n"
         "# After a fatal signal $? may be 0, so only the launcher's status counts as success.\n"
         "trap 'echo $(($? ? $? : ${status:-1})) >\"$task_exit_file\"' EXIT\n";
  return out.str();
}

}  // namespace

std::string job_script(const BatchJob& job) {
  std::ostringstream out;
  out << "#!/bin/bash\n";
  for (const Directive& directive : job.directives) out << directive.line() << '\n';
  if (!job.tasks.empty()) out << choice_of_task(job);
  out << "\nmax_requeues=" << job.settings.text("slurm.max_requeues") << kPreamble;
  out << "\ncd " << bash_word(job.folder.string()) << " || exit\n" << set_up(job.settings);
  if (job.watched) out << comparison(*job.watched);
  out << "\n# The settings at submission; the config file is not read again.\n"
      << "export FROZEN_CONFIG=" << in_single_quotes(frozen_config(job.settings)) << '\n';

  const std::string command = job.tasks.empty() ? concat(bash_words(launch_words(job, job.flags)),
                                                         " \\\n    ", bash_words(job.program))
                                                : "\"${task_command[@]}\"";
  out << kBeforeLaunch << "    " << command << kAfterLaunch;
  // The set-up may have replaced the trap.
  if (!job.tasks.empty()) out << "echo \"$status\" >\"$task_exit_file\"\n";
  out << "exit \"$status\"\n";
  return out.str();
}

}  // namespace xlaunch::slurm
