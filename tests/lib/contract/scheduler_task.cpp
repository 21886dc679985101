#include <doctest/doctest.h>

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
  CHECK(summary(with({{"SLURM_PTY_PORT", "4000"}}, kStep)) == kAlone);
  CHECK(summary(with({{"RANK", "0"}, {"WORLD_SIZE", "1"}}, kStep)) == kAlone);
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

}  // namespace
}  // namespace xlaunch
