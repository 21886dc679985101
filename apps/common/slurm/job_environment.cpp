#include "apps/common/slurm/submit.h"

#include <algorithm>
#include <array>

#include "lib/contract/worker_env.h"

namespace xlaunch::slurm {
namespace {

bool describes_job(std::string_view name) {
  constexpr std::array kPrefixes = {"SLURM_",           "SLURMD_", "SRUN_",
                                    "SBATCH_MEM_BIND",  "PMI_",    "PMIX_",
                                    "OMPI_COMM_WORLD_", "PALS_"};
  constexpr std::array kNames = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                 "GPU_DEVICE_ORDINAL", "MPI_LOCALNRANKS"};
  constexpr std::array kClusterAccess = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS",
                                         "SLURM_JWT"};
  if (std::ranges::count(kClusterAccess, name) > 0) return false;
  return std::ranges::count(kNames, name) > 0 ||
         std::ranges::any_of(kPrefixes,
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

}  // namespace

Environment without_parent_job(Environment environment) {
  if (environment.contains("SLURM_JOB_ID")) {
    std::erase_if(environment, [](const auto& entry) { return describes_job(entry.first); });
  }
  const bool is_under_launcher = environment.contains("XLAUNCH_STATUS_FILE");
  for (const auto& [name, value] : write_worker_env({}, {})) {
    if (is_under_launcher || !name.starts_with("XLAUNCH_")) environment.erase(name);
  }
  for (const char* name : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    if (is_under_launcher && lookup(environment, name) == "lo") environment.erase(name);
  }
  environment.erase("XLAUNCH_JOB_SECRET");
  return environment;
}

}  // namespace xlaunch::slurm
