#include <doctest/doctest.h>

#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/hostlist.h"
#include "lib/contract/worker_env.h"

namespace xlaunch {
namespace {

Environment with(Environment changes, const Environment& base) {
  changes.insert(base.begin(), base.end());
  return changes;
}

std::string summary(const Environment& environment) {
  const WorkerPlace place = read_worker_place(environment);
  return concat(place.rank, '/', place.world_size, ' ', place.local_rank, '/',
                place.local_world_size, ' ', place.node_rank, '/', place.nodes, ' ',
                place.master_addr);
}

const Environment kStep = {{"SLURM_JOB_ID", "12"},
                           {"SLURM_STEP_ID", "0"},
                           {"SLURM_STEP_NODELIST", "n[8-11]"},
                           {"SLURM_STEP_NUM_TASKS", "7"},
                           {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"},
                           {"SLURM_PROCID", "6"},
                           {"SLURM_NODEID", "3"},
                           {"SLURM_LOCALID", "0"}};
const Environment kOpenMpi = {{"OMPI_COMM_WORLD_RANK", "3"},
                              {"OMPI_COMM_WORLD_SIZE", "4"},
                              {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                              {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
constexpr std::string_view kAlone = "0/1 0/1 0/1 127.0.0.1";

TEST_CASE("a host list keeps its order and its zeros") {
  const auto hosts = [](const char* list) { return join(expand_hostlist(list, "X"), " "); };
  CHECK(hosts("c[042-043,045]") == "c042 c043 c045");
  CHECK(hosts("rack[0-1]_b[2,3]") == "rack0_b2 rack0_b3 rack1_b2 rack1_b3");
  CHECK(hosts("tux[2,1-2],a[9-10]-ib") == "tux2 tux1 tux2 a9-ib a10-ib");
  CHECK(expand_hostlist("n[1-65536]", "X").size() == kMostHosts);
}

TEST_CASE("a bad or huge list is refused") {
  for (const char* list : {"", ",", "n[]", "n[3-1]", "n[1", "n1]", "n[[1]]", "n[1,]", "n[a]",
                           "n[-1]", "n[1-]", "n[0-9999999]", "n[0-9223372036854775807]",
                           "n[1-99999999999999999999]", "a[1-999]b[1-999]", "a,n[1-65536]"}) {
    CAPTURE(std::string(list));
    CHECK_THROWS_AS(expand_hostlist(list, "X"), UsageError);
  }
  for (const char* list : {"", "2(x0)", "2(x3", "(x3)", "2(x)", "-1", "1,,1", "1(x9999999999)"}) {
    CAPTURE(std::string(list));
    CHECK_THROWS_AS(expand_counts(list, "X"), UsageError);
  }
}

TEST_CASE("a task of srun finds its place") {
  CHECK(expand_counts("2(x3),1", "X") == std::vector{2, 2, 2, 1});
  CHECK(summary(kStep) == "6/7 0/1 3/4 n8");
  CHECK(summary(with({{"MASTER_ADDR", "m"}, {"WORLD_SIZE", "7"}}, kStep)) == "6/7 0/1 3/4 m");
  CHECK(read_worker_place(with({{"MASTER_PORT", "99"}}, kStep)).master_port == 99);
}

TEST_CASE("a shell in an allocation is alone, and RANK wins") {
  CHECK(summary(with({{"SLURM_STEP_ID", ""}}, kStep)) == kAlone);
  CHECK(summary(with({{"SLURM_STEP_ID", "4294967290"}}, kStep)) == kAlone);
  CHECK(summary(with({{"RANK", "0"}, {"WORLD_SIZE", "1"}}, kStep)) == kAlone);
}

TEST_CASE("a terminal's port that srun has passed on does not make a task a shell") {
  CHECK(summary(with({{"SLURM_PTY_PORT", "4000"}}, kStep)) == "6/7 0/1 3/4 n8");
}

TEST_CASE("a step on nodes that the job does not have is another job's") {
  const Environment first = with({{"SLURM_PROCID", "0"}, {"SLURM_NODEID", "0"}}, kStep);
  CHECK(summary(with({{"SLURM_JOB_NODELIST", "n[1-20]"}}, first)) == "0/7 0/2 0/4 n8");
  CHECK(summary(with({{"SLURM_JOB_NODELIST", "n8"}}, first)) == kAlone);
}

TEST_CASE("the PMI variables that srun sets are not another starter's") {
  for (const Environment& plugin :
       std::vector<Environment>{{{"PMI_RANK", "6"}, {"PMI_SIZE", "7"}},
                                {{"PMI_RANK", "6"}, {"PMI_SIZE", "7"}, {"PMI_JOBID", "12.0"}},
                                {{"PMIX_RANK", "6"}, {"PMIX_NAMESPACE", "slurm.pmix.12.0"}},
                                {{"PALS_RANKID", "6"},
                                 {"PALS_APID", "12.0"},
                                 {"PMI_RANK", "6"},
                                 {"PMI_SIZE", "7"},
                                 {"PMI_LOCAL_RANK", "0"},
                                 {"PMI_LOCAL_SIZE", "1"},
                                 {"PMI_JOBID", "12"}}}) {
    CAPTURE(plugin.begin()->first);
    CHECK(summary(with(plugin, kStep)) == "6/7 0/1 3/4 n8");
  }
  CHECK(
      summary(
          {{"SLURM_JOB_ID", "13"}, {"PMI_RANK", "6"}, {"PMI_SIZE", "7"}, {"PMI_JOBID", "12.0"}}) ==
      kAlone);
}

TEST_CASE("a task's variables must agree") {
  for (const auto& [name, value] : Environment{{"WORLD_SIZE", "8"},
                                               {"LOCAL_RANK", "1"},
                                               {"SLURM_PROCID", "7"},
                                               {"SLURM_NODEID", ""},
                                               {"SLURM_LOCALID", "1"},
                                               {"SLURM_STEP_TASKS_PER_NODE", "2(x4)"}}) {
    const Environment environment = with({{name, value}}, kStep);
    const doctest::Contains names_it(name.c_str());
    CHECK_THROWS_WITH_AS(read_worker_place(environment), names_it, UsageError);
  }
}

TEST_CASE("a rank of mpirun finds its place, also inside a SLURM job") {
  const Environment daemons = {{"OMPI_MCA_orte_hnp_uri", "77.0;tcp://192.0.2.1,192.0.2.9:5000"},
                               {"OMPI_MCA_orte_local_daemon_uri", "77.1;tcp://192.0.2.2:5000"}};
  CHECK(summary(with(daemons, with(kOpenMpi, kStep))) == "3/4 1/2 1/2 192.0.2.1");
  CHECK(summary({{"PMI_RANK", "1"},
                 {"PMI_SIZE", "2"},
                 {"MPI_LOCALRANKID", "1"},
                 {"MPI_LOCALNRANKS", "2"}}) == "1/2 1/2 0/1 127.0.0.1");

  const Environment away_from_mpirun =
      with({{"OMPI_COMM_WORLD_RANK", "0"}}, with(daemons, kOpenMpi));
  for (const Environment& environment : {kOpenMpi, away_from_mpirun}) {
    CHECK_THROWS_WITH(read_worker_place(environment), doctest::Contains("MASTER_ADDR"));
    CHECK(read_worker_place(with({{"MASTER_ADDR", "m"}}, environment)).master_addr == "m");
  }
}

/// From NAME=VALUE words; a + stands for a space.
Environment recorded(std::string_view words) {
  Environment environment;
  for (std::string word : split(words, ' ')) {
    std::ranges::replace(word, '+', ' ');
    environment[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return environment;
}

TEST_CASE("a rank of each starter finds its place") {
  const std::string pals = "PALS_APID=3f-a1 PALS_RANKID=3 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 ";
  const std::string jsrun =
      "JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_LOCAL_RANK=1 "
      "JSM_NAMESPACE_LOCAL_SIZE=2 ";
  const std::string mvapich =
      "MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_RANK=1 "
      "MV2_COMM_WORLD_LOCAL_SIZE=2 MV2_NODE_ID=1 MV2_NUM_NODES_IN_JOB=2 PMI_ID=3 "
      "MASTER_ADDR=a";
  const std::string flux =
      "FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_NNODES=2 PMI_RANK=3 "
      "MASTER_ADDR=a";
  const std::string hydra = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 ";
  for (const std::string& words : std::vector<std::string>{
           pals + "PALS_NODEID=1 PMI_RANK=3 PMI_SIZE=4 MASTER_ADDR=a",
           pals + "PALS_NODEID=1 PMIX_RANK=3 WORLD_SIZE=4 MASTER_ADDR=a",
           jsrun + "LSB_MCPU_HOSTS=l5+1+a+42+b+42",
           hydra + "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a,b PMI_JOBID=1.0",
           hydra + "LSF_PM_TASKID=2 LSB_HOSTS=a+a+b+b", mvapich, flux,
           "PMI_RANK=3 PMI_SIZE=4 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=2 MASTER_ADDR=a",
           "PMIX_RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a",
           "ALPS_APP_PE=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a",
           "LSF_PM_TASKID=4 LSB_MCPU_HOSTS=a+2+b+2",
           "PBS_TASKNUM=5 PBS_NODENUM=1 PBS_VNODENUM=3 LSB_HOSTS=a+a+b+b"}) {
    CAPTURE(words);
    CHECK(summary(recorded(words)) == "3/4 1/2 1/2 a");
  }
  CHECK(summary(recorded("PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=a")) == "1/2 0/1 1/2 a");
  CHECK(summary(recorded("PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=localhost")) ==
        "1/2 1/2 0/1 localhost");
  CHECK(summary(recorded("PALS_RANKID=1 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 LSB_HOSTS=a")) ==
        "1/2 1/2 0/1 127.0.0.1");
}

TEST_CASE("Hydra's jobs that a scheduler puts on one node have ports of their own") {
  const auto port = [](const std::string& words) {
    return read_worker_place(recorded("PMI_SIZE=2 MPI_LOCALNRANKS=2 " + words)).master_port;
  };
  const std::string first = " PMI_RANK=0 MPI_LOCALRANKID=0";
  for (const std::string id : {"SLURM_JOB_ID=", "PBS_JOBID=", "LSB_JOBID=5 LSB_JOBINDEX="}) {
    CAPTURE(id);
    CHECK(port(concat(id, 1, first)) == port(id + "1 PMI_RANK=1 MPI_LOCALRANKID=1"));
    CHECK(port(concat(id, 1, first)) != port(concat(id, 2, first)));
  }
}

TEST_CASE("a rank that cannot know its job is refused, and told what to set") {
  for (const auto& [words, advice] : Environment{
           {"PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=2 PMIX_RANK=0", "in WORLD_SIZE"},
           {"PALS_NODEID=0 PMI_RANK=0", "in WORLD_SIZE"},
           {"PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-7@1", "in WORLD_SIZE"},
           {"PMI_ID=0 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", "in WORLD_SIZE"},
           {"ALPS_APP_PE=0", "in WORLD_SIZE"},
           {"PMI_RANK=0 PMI_SIZE=2", "in MASTER_ADDR"},
           {"FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=2", "in MASTER_ADDR"},
           {"PBS_TASKNUM=00000002 PBS_NODENUM=0", "in PBS_NODEFILE"},
           {"PBS_TASKNUM=00000002 PBS_NODENUM=0 LSB_HOSTS=a+a+b", "which of the 3 slot(s)"},
           {"LSF_PM_TASKID=3 LSB_HOSTS=a+b", "which of the 2 slot(s)"},
           {"LSF_PM_TASKID=1 LSB_MCPU_HOSTS=a+2+b", "not a list like"},
           {"MP_CHILD=0 MP_PROCS=2", "MP_CHILD=0 looks like a rank"},
           {"HOROVOD_RANK=1 HOROVOD_SIZE=2 HOROVOD_LOCAL_RANK=1", "does not know"},
           {"MVP_COMM_WORLD_RANK=0 MVP_COMM_WORLD_SIZE=2", "does not know"},
           {"OMPI_COMM_WORLD_RANK=0", "does not know"}}) {
    const Environment environment = recorded(words);
    const doctest::Contains says_it(advice.c_str());
    CAPTURE(environment.begin()->first);
    CHECK_THROWS_WITH_AS(read_worker_place(environment), says_it, UsageError);
    CHECK(summary(with({{"RANK", "0"}, {"WORLD_SIZE", "1"}}, environment)) == kAlone);
  }
}

TEST_CASE("a single process is alone, whatever job it is in") {
  for (const char* words :
       {"PBS_JOBID=1.s PBS_TASKNUM=1 PBS_NODENUM=0 PBS_VNODENUM=0 PBS_NODEFILE=/absent",
        "LSB_JOBID=1 LSB_MCPU_HOSTS=a+2+b+2", "PMI_RANK=0 PMI_SIZE=1", "PMIX_RANK=0 WORLD_SIZE=1",
        "PMIX_RANK=0 OMPI_MCA_ess=singleton", "LORA_RANK=8 BATCH_SIZE=64 COMPILE_RANK=1",
        "ROLE_RANK=1 ROLE_WORLD_SIZE=2", "MP_CHILD=0 MP_PROCS=1"}) {
    CAPTURE(std::string(words));
    CHECK(summary(recorded(words)) == kAlone);
  }
}

}  // namespace
}  // namespace xlaunch
