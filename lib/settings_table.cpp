#include "lib/settings.h"

namespace xlaunch {

const std::vector<SettingSpec>& settings_table() {
  using enum SettingType;
  constexpr double kYear = 365.0 * 24 * 3600;
  // clang-format off
  static const std::vector<SettingSpec> table = {
      {.key = "hardware.device", .flag = "device", .type = kChoice, .default_value = "auto",
       .words = {"auto", "cpu", "cuda", "tpu"}, .synonyms = {{"gpu", "cuda"}}, .for_runtime = true,
       .help = "What the processes compute on; auto takes GPUs, else TPU chips, else the CPU"},
      {.key = "hardware.processes", .flag = "nproc-per-node", .type = kInteger,
       .default_value = "auto", .words = {"auto", "cpu", "gpu"}, .min = 1, .max = 1024,
       .in_torchrun = true,
       .help = "Processes on each node; auto is one for each device, cpu one for each core"},
      {.key = "hardware.gpus", .flag = "gpus", .type = kList, .default_value = "all",
       .words = {"all"},
       .help = "Which of the visible GPUs to use, by index or UUID"},
      {.key = "hardware.backend", .flag = "backend", .type = kChoice, .default_value = "auto",
       .words = {"auto", "shm", "gloo", "nccl"}, .for_runtime = true,
       .help = "What carries tensors; auto is nccl for CUDA, shm on one host, otherwise gloo"},

      {.key = "cluster.nodes", .flag = "nnodes", .type = kInteger, .default_value = "1",
       .min = 1, .max = 65536, .in_torchrun = true,
       .help = "Machines in the job"},
      {.key = "cluster.node_rank", .flag = "node-rank", .type = kInteger, .default_value = "0",
       .min = 0, .max = 65535, .in_torchrun = true,
       .help = "This machine's number, from 0"},
      {.key = "cluster.master_addr", .flag = "master-addr", .type = kText, .in_torchrun = true,
       .help = "Name or address of node 0; a one-node job uses loopback"},
      {.key = "cluster.master_port", .flag = "master-port", .type = kInteger,
       .default_value = "auto", .words = {"auto"}, .min = 1, .max = 65535, .in_torchrun = true,
       .help = "Port on node 0; auto is a free one on one node, and 29500 on several"},

      {.key = "training.precision", .flag = "precision", .type = kChoice, .default_value = "fp32",
       .words = {"fp32", "bf16", "fp16"},
       .synonyms = {{"no", "fp32"}, {"float32", "fp32"}, {"bfloat16", "bf16"}, {"float16", "fp16"}},
       .for_runtime = true,
       .help = "What the forward pass computes in; the weights stay fp32"},
      {.key = "training.sharding", .flag = "sharding", .type = kChoice, .default_value = "ddp",
       .words = {"ddp", "zero1", "zero2", "zero3", "hybrid"}, .synonyms = {{"fsdp", "zero3"}},
       .for_runtime = true,
       .help = "What is split over the ranks: nothing, optimizer state, gradients too, parameters "
               "too, or all three within each node"},
      {.key = "training.accumulation_steps", .flag = "accumulation-steps", .type = kInteger,
       .default_value = "1", .min = 1, .max = 65536, .for_runtime = true,
       .help = "Micro-batches in each update"},
      {.key = "training.seed", .flag = "seed", .type = kInteger, .default_value = "0",
       .min = 0, .max = 4294967295, .for_runtime = true,
       .help = "Gives the weights, the shuffle, each rank's dropout and each sample's augmentation"},
      {.key = "training.deterministic", .flag = "deterministic", .type = kBoolean,
       .default_value = "false", .for_runtime = true,
       .help = "Use only kernels that give the same bits on every run"},

      {.key = "ddp.bucket_cap_mb", .flag = "bucket-cap-mb", .type = kNumber, .default_value = "25",
       .min = 0, .max = 65536, .for_runtime = true,
       .help = "MiB of gradients reduced in one collective"},

      {.key = "recovery.max_restarts", .flag = "max-restarts", .type = kInteger,
       .default_value = "0", .min = 0, .max = 1000000, .in_torchrun = true,
       .help = "How often the processes are started again after a failure"},
      {.key = "recovery.hang_timeout", .flag = "hang-timeout", .type = kNumber,
       .default_value = "1800", .min = 0.1, .max = kYear, .for_runtime = true,
       .help = "Seconds that a rank waits for the others in a collective"},
      {.key = "recovery.grace_period", .flag = "grace-period", .type = kNumber,
       .default_value = "25", .min = 0, .max = kYear,
       .help = "Seconds between asking a process to stop and killing it"},

      {.key = "tpu.type", .flag = "tpu-type", .type = kText,
       .help = "Accelerator type, such as v4-32; when empty, TPU_ACCELERATOR_TYPE"},
      {.key = "tpu.hosts", .flag = "tpu-hosts", .type = kList, .default_value = "auto",
       .words = {"auto"},
       .help = "The slice's hosts in worker order; auto is TPU_WORKER_HOSTNAMES"},
      {.key = "tpu.host_bounds", .flag = "tpu-host-bounds", .type = kList, .default_value = "auto",
       .words = {"auto"},
       .help = "Hosts along x, y and z; auto is TPU_HOST_BOUNDS, else the type's usual shape"},
      {.key = "tpu.chips_per_host_bounds", .flag = "tpu-chips-per-host-bounds", .type = kList,
       .default_value = "auto", .words = {"auto"},
       .help = "One host's chips along x, y and z; auto is TPU_CHIPS_PER_HOST_BOUNDS, else the "
               "type's usual shape"},
  };
  // clang-format on
  return table;
}

}  // namespace xlaunch
