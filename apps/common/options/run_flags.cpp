#include "apps/common/options/run_flags.h"

namespace xlaunch {

const std::vector<RunFlag>& run_flags() {
  constexpr std::string_view kLaunch = "Launch";
  constexpr std::string_view kOutput = "Output";
  constexpr std::string_view kTorchrun = "For torchrun command lines";
  // clang-format off
  static const std::vector<RunFlag> flags = {
      {.name = "help", .letter = 'h', .group = kLaunch, .help = "Print this text"},
      {.name = "config", .value_name = "FILE", .group = kLaunch,
       .help = "The config file; by default XLAUNCH_CONFIG, ./xlaunch.toml, then your own"},
      {.name = "dry-run", .group = kLaunch,
       .help = "Print each process's command and variables, and start nothing"},
      {.name = "json", .group = kLaunch, .help = "With --dry-run: print JSON"},
      {.name = "debug-rank", .value_name = "N", .group = kLaunch,
       .help = "Run this rank under gdb on the terminal, with time-outs and restarts off",
       .needs_full_name = true, .needs_terminal = true},
      {.name = "module", .letter = 'm', .group = kLaunch,
       .help = "PROGRAM is a Python module, as in python -m", .in_torchrun = true},
      {.name = "no-python", .group = kLaunch,
       .help = "Execute PROGRAM itself even if its name ends in .py", .in_torchrun = true},

      {.name = "rank-prefix", .group = kOutput, .help = "Start each line with [rank N]"},
      {.name = "log-line-prefix-template", .value_name = "TEXT", .group = kOutput,
       .help = "Start each line with this; it may hold ${rank}, ${local_rank}, ${role_name} and "
               "${hostname}", .in_torchrun = true},
      {.name = "local-ranks-filter", .value_name = "LIST", .group = kOutput,
       .help = "Show only these local ranks, such as 0,1", .in_torchrun = true},
      {.name = "log-dir", .value_name = "DIR", .group = kOutput,
       .help = "Also write each rank's output to files under this folder", .in_torchrun = true},
      {.name = "redirects", .letter = 'r', .value_name = "STREAMS", .group = kOutput,
       .help = "Write to files only: 1 is stdout, 2 stderr, 3 both; 0:1,1:3 chooses by local rank",
       .in_torchrun = true},
      {.name = "tee", .letter = 't', .value_name = "STREAMS", .group = kOutput,
       .help = "Write to files, and show with a prefix; STREAMS as for --redirects",
       .in_torchrun = true},
      {.name = "report-once", .group = kOutput,
       .help = "Only node 0 prints what concerns all nodes; for nodes that share one log"},

      {.name = "standalone", .group = kTorchrun,
       .help = "One node on a free port, whatever the config file says", .in_torchrun = true},
      {.name = "rdzv-backend", .value_name = "NAME", .group = kTorchrun,
       .help = "static: each node has its --node-rank; c10d: nodes are numbered as they come; "
               "etcd-v2: etcd chooses node 0, so any node may be lost", .in_torchrun = true},
      {.name = "rdzv-endpoint", .value_name = "HOST:PORT", .group = kTorchrun,
       .help = "--master-addr and --master-port in one, or where etcd is", .in_torchrun = true},
      {.name = "rdzv-id", .value_name = "TEXT", .group = kTorchrun,
       .help = "The job's name, the same on every node, and its TORCHELASTIC_RUN_ID",
       .in_torchrun = true},
      {.name = "rdzv-conf", .value_name = "KEY=VALUE,...", .group = kTorchrun,
       .help = "Options of the rendezvous, by torchrun's names", .in_torchrun = true},
      {.name = "local-addr", .value_name = "HOST", .group = kTorchrun,
       .help = "This node's address, as the others should reach it", .in_torchrun = true},
      {.name = "role", .value_name = "TEXT", .group = kTorchrun,
       .help = "The processes' ROLE_NAME", .in_torchrun = true},
      {.name = "run-path", .group = kTorchrun,
       .help = "PROGRAM is a Python script, whatever its name", .in_torchrun = true},
      {.name = "shutdown-timeout", .value_name = "SECONDS", .group = kTorchrun,
       .help = "Another name for --grace-period", .in_torchrun = true},
      {.name = "monitor-interval", .value_name = "SECONDS", .group = kTorchrun,
       .help = "The longest that an exit may go unnoticed; it is always noticed at once",
       .in_torchrun = true},
      {.name = "signals-to-handle", .value_name = "LIST", .group = kTorchrun,
       .help = "Signals that must reach the processes; SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1 "
               "and SIGUSR2 always do", .in_torchrun = true},
      {.name = "start-method", .value_name = "spawn", .group = kTorchrun,
       .help = "Each process is always a fresh program", .in_torchrun = true},
      {.name = "event-log-handler", .value_name = "null", .group = kTorchrun,
       .help = "No event log is kept", .in_torchrun = true},

      // What a line of deepspeed's asks for, in the form that is passed on to other nodes.
      {.name = "pass-local-rank", .needs_full_name = true},
      {.name = "gpus-of-nodes", .value_name = "LIST@LIST...", .needs_full_name = true},

      {.name = "logs-specs", .value_name = "TEXT",
       .refusal = "it names a Python plug-in; use --log-dir, --redirects and --tee"},
      {.name = "duplicate-stdout-filters", .value_name = "LIST",
       .refusal = "search the files that --log-dir writes", .in_torchrun = true},
      {.name = "duplicate-stderr-filters", .value_name = "LIST",
       .refusal = "search the files that --log-dir writes", .in_torchrun = true},
      {.name = "virtual-local-rank",
       .refusal = "choose GPUs with --gpus, and have each process use device LOCAL_RANK",
       .in_torchrun = true},
      {.name = "print-completion", .value_name = "SHELL",
       .refusal = "completions for bash, zsh and fish are installed with xlaunch, under share/"},
  };
  // clang-format on
  return flags;
}

}  // namespace xlaunch
