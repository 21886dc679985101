#include <algorithm>

#include "lib/contract/allocation.h"
#include "lib/contract/integer_variable.h"
#include "lib/contract/starters.h"

// pbsdsh and blaunch start a task for each slot, or one on each host, and do not tell which.
namespace xlaunch {
namespace {

struct AllocationTask {
  std::string starter;
  std::string_view one_on_each_node;
  std::optional<int> node;  // an index of the allocation's hosts
  std::optional<int> slot;
};

std::optional<AllocationTask> read_allocation_task(const Environment& environment) {
  if (lookup(environment, "LSF_PM_TASKID")) {
    return AllocationTask{.starter = "blaunch",
                          .one_on_each_node = "blaunch -z 'HOST1 HOST2'",
                          .slot = read_integer(environment, "LSF_PM_TASKID", 1, 1) - 1};
  }
  // The job's script is task 1 on node 0.
  const int node = read_integer(environment, "PBS_NODENUM", 0, 0);
  if (node == 0 && lookup(environment, "PBS_TASKNUM").value_or("1") == "1") return std::nullopt;
  AllocationTask task{.starter = "pbsdsh", .one_on_each_node = "pbsdsh -u", .node = node};
  // Only Torque numbers the slots.
  if (lookup(environment, "PBS_VNODENUM"))
    task.slot = read_integer(environment, "PBS_VNODENUM", 0, 0);
  return task;
}

[[noreturn]] void refuse_layout(const AllocationTask& task, const Allocation& allocation) {
  throw UsageError(concat(task.starter, " started this process, but does not tell which of the ",
                          allocation.slots.size(), " slot(s) in ", allocation.origin,
                          " it has; use `xlaunch run` in the job's script, or an MPI's starter"));
}

WorkerPlace place_of_launcher(const AllocationTask& task, const Allocation& allocation,
                              const Applicant& applicant) {
  const int hosts = static_cast<int>(allocation.hosts.size());
  const int node =
      task.node.value_or(index_of_this_host(allocation.hosts).value_or(task.slot.value_or(0)));
  // Torque counts slots even under -u, and blaunch counts its tasks.
  const auto first_slot = std::ranges::find(allocation.slots, node) - allocation.slots.begin();
  if (task.slot > (task.node ? first_slot : hosts - 1)) {
    applicant.note_shared_node(task.starter, task.one_on_each_node);
  }
  // Among several nodes, node 0 refuses a second launcher with the same number.
  const bool may_have_twin = hosts == 1 && !task.slot && allocation.slots.size() > 1;
  if (node >= hosts || may_have_twin) refuse_layout(task, allocation);
  return {.rank = node, .world_size = hosts, .node_rank = node, .nodes = hosts};
}

WorkerPlace place_of_rank(const AllocationTask& task, const Allocation& allocation) {
  const std::vector<int>& slots = allocation.slots;
  const auto node = task.node ? task.node : index_of_this_host(allocation.hosts);
  const int slot =
      (slots.size() == allocation.hosts.size() && node ? node : task.slot).value_or(-1);
  if (slot < 0 || slot >= std::ssize(slots) || node.value_or(slots[slot]) != slots[slot]) {
    refuse_layout(task, allocation);
  }
  const auto on_node = [&](auto end) {
    return static_cast<int>(std::count(slots.begin(), end, slots[slot]));
  };
  return {.rank = slot,
          .world_size = static_cast<int>(slots.size()),
          .local_rank = on_node(slots.begin() + slot),
          .local_world_size = on_node(slots.end()),
          .node_rank = slots[slot],
          .nodes = static_cast<int>(allocation.hosts.size())};
}

}  // namespace

std::optional<SchedulerTask> find_allocation_task(const Applicant& applicant) {
  const auto task = read_allocation_task(applicant.environment);
  if (!task) return std::nullopt;
  WorkerPlace place;
  if (const auto allocation = find_allocation(applicant.environment)) {
    place = applicant.is_launcher ? place_of_launcher(*task, *allocation, applicant)
                                  : place_of_rank(*task, *allocation);
    if (place.nodes > 1) place.master_addr = allocation->hosts.front();
  } else if (applicant.is_launcher && applicant.given_size > 0) {
    place.rank = task->node.value_or(task->slot.value_or(0));
    place.world_size = applicant.given_size;
    place.master_addr.clear();
  } else {
    throw UsageError(concat(task->starter,
                            " started this process, but not with a readable list of ",
                            "the job's hosts; name a node file that all nodes see in PBS_NODEFILE ",
                            "or LSB_DJOB_HOSTFILE, or ", applicant.way_to_run_alone()));
  }
  name_job(place, allocation_id(applicant.environment));
  return SchedulerTask{task->starter, place};
}

}  // namespace xlaunch
