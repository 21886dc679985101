// Chooses and builds a group's backends. Every choice is put to a vote, so all ranks make the same.
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <fstream>
#include <iostream>
#include <set>

#include "lib/base/error.h"
#include "lib/base/loopback.h"
#include "lib/base/text.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/error.h"
#include "runtime/comm/nccl_start.h"

namespace xlaunch::detail {
namespace {

/// Rank 0's text.
std::string announce(const Meeting& meeting, const std::string& key, const std::string& text) {
  if (meeting.rank == 0) meeting.store->set(key, text);
  return meeting.store->get_to_str(key);
}

/// Waits for every rank, and returns one rank's objection, or "" if none has any.
std::string vote(const Meeting& meeting, const std::string& topic, const std::string& objection) {
  c10d::Store& store = *meeting.store;
  if (!objection.empty()) store.set(topic + "/objection", objection);
  if (store.add(topic + "/votes", 1) == meeting.size) {
    const bool objected = store.check({topic + "/objection"});
    store.set(topic + "/result", objected ? store.get_to_str(topic + "/objection") : "");
  }
  return store.get_to_str(topic + "/result");
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string host_identity(int node_rank) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return concat(host_name(), ' ', boot, ' ', node_rank);
}

std::string missing_ranks(const Meeting& meeting) {
  std::vector<int> missing;
  for (int rank = 0; rank < meeting.size; ++rank) {
    if (!meeting.store->check({concat("arrived/", rank)})) missing.push_back(rank);
  }
  return name_ranks(missing);
}

/// The first meeting of the ranks: also where one that never comes is named.
bool on_one_host(const Meeting& meeting, const Wiring& wiring) {
  meeting.store->set(concat("arrived/", meeting.rank), host_name());
  const std::string identity = host_identity(wiring.node_rank);
  try {
    const bool with_rank_0 = announce(meeting, "host", identity) == identity;
    return vote(meeting, "host", with_rank_0 ? "" : "elsewhere").empty();
  } catch (const c10::DistStoreError&) {
    throw PeerError(concat(missing_ranks(meeting), " did not start a runtime within ",
                           std::chrono::duration<double>(meeting.timeout).count(),
                           " s; if that is only slowness, raise --hang-timeout"));
  }
}

/// The segment, or the reason why some rank cannot have it.
std::pair<std::unique_ptr<shm::Segment>, std::string> share_memory(const Meeting& meeting) {
  std::unique_ptr<shm::Segment> segment;
  std::string objection;
  const auto attempt = [&](const auto& open) {
    try {
      segment = open();
    } catch (const std::runtime_error& error) {
      objection = concat("rank ", meeting.rank, ": ", error.what());
    }
  };
  if (meeting.rank == 0) attempt([&] { return shm::Segment::create(meeting.size); });
  const std::string ticket = announce(meeting, "ticket", segment ? segment->ticket() : "");
  if (meeting.rank != 0 && !ticket.empty()) {
    attempt([&] { return shm::Segment::join(ticket, meeting.rank, meeting.size); });
  }
  return {std::move(segment), vote(meeting, "shm", objection)};
}

void mention_gloo(const Meeting& meeting, const std::string& objection) {
  if (meeting.rank != 0) return;
  std::cerr << concat("xlaunch: using Gloo, as memory cannot be shared (", objection, ")\n");
}

Channel connect_on_one_host(const Meeting& meeting, const Wiring& wiring) {
  if (wiring.backend != "gloo") {
    auto [segment, objection] = share_memory(meeting);
    if (objection.empty()) {
      return {make_shm_backend(std::move(segment), meeting.timeout), wiring.status};
    }
    if (wiring.backend == "shm") {
      throw UsageError(
          concat("the shm backend cannot start (", objection, "); use --backend gloo"));
    }
    mention_gloo(meeting, objection);
  }
  return {make_gloo_backend(meeting, "127.0.0.1"), wiring.status};
}

/// Where the other hosts can reach this one; empty if that is unknown.
std::string own_address(const Meeting& meeting, const std::string& master) {
  const Route route = master.empty() ? Route() : route_to(master);
  // On the master, its name often means 127.0.1.1. The other hosts know its real address.
  const std::string real = vote(meeting, "master", is_loopback(route.remote) ? "" : route.remote);
  return is_loopback(route.local) && !real.empty() ? route_to(real).local : route.local;
}

/// The ranks on this host, and the first ranks of all hosts.
std::pair<Meeting, Meeting> levels_of(const Meeting& meeting, const Channel& all,
                                      const Wiring& wiring) {
  const auto host =
      static_cast<std::int64_t>(std::hash<std::string>{}(host_identity(wiring.node_rank)));
  const at::Tensor hosts = at::empty({meeting.size}, at::kLong);
  all.all_gather(hosts, at::full({1}, host, at::kLong), "start-up").wait();
  Meeting on_host{with_prefix(concat("host", host), meeting.store), 0, 0, meeting.timeout};
  Meeting leaders{with_prefix("leaders", meeting.store), 0, 0, meeting.timeout};
  std::set<std::int64_t> seen;
  for (int rank = 0; rank < meeting.size; ++rank) {
    if (rank == meeting.rank) {
      on_host.rank = on_host.size;
      leaders.rank = leaders.size;
    }
    const std::int64_t theirs = hosts.const_data_ptr<std::int64_t>()[rank];
    if (theirs == host) ++on_host.size;
    if (seen.insert(theirs).second) ++leaders.size;
  }
  return {on_host, leaders};
}

Channel connect_across_hosts(const Meeting& meeting, const Wiring& wiring) {
  if (wiring.backend == "shm") {
    throw UsageError("the shm backend needs all ranks on one host; use --backend auto or gloo");
  }
  const std::string address = own_address(meeting, wiring.master_addr);
  const BackendHandle gloo = make_gloo_backend(meeting, address);
  Channel all(gloo, wiring.status);
  if (wiring.backend == "gloo") return all;
  const auto [on_host, leaders] = levels_of(meeting, all, wiring);
  if (leaders.size == meeting.size) return all;
  auto [segment, own_objection] = share_memory(on_host);
  if (const std::string objection = vote(meeting, "shm", own_objection); !objection.empty()) {
    mention_gloo(meeting, objection);
    return all;
  }
  return {make_two_level_backend(gloo, make_shm_backend(std::move(segment), meeting.timeout),
                                 on_host.rank == 0 ? make_gloo_backend(leaders, address) : nullptr),
          wiring.status};
}

Channel with_timeout_of(const Wiring& wiring, Channel channel) {
  // The shm backend's own time-out leaves a suspension out.
  if (wiring.has_launcher && channel.name() != "shm") channel.leave_timeout_to_launcher();
  return channel;
}

Channel connect_on_cpu(const Meeting& meeting, const Wiring& wiring) {
  return with_timeout_of(wiring, on_one_host(meeting, wiring)
                                     ? connect_on_one_host(meeting, wiring)
                                     : connect_across_hosts(meeting, wiring));
}

/// After the ranks have met on the CPU.
Channel connect_on_gpu(const Meeting& meeting, const Wiring& wiring) {
  Meeting for_data = meeting;
  for_data.store = with_prefix("data", meeting.store);
  if (wiring.backend == "gloo") {
    return with_timeout_of(
        wiring, {connect_on_cpu(for_data, wiring).backend(), wiring.status, wiring.monitor});
  }
  // The monitor shows the launcher any collective of ours that does not end.
  if (wiring.has_launcher) for_data.timeout = kEndlessTimeout;
  const auto host_of = [store = meeting.store](int rank) {
    return store->get_to_str(concat("arrived/", rank));
  };
  return {start_nccl(for_data, wiring.device, wiring.join_timeout, host_of), wiring.status,
          wiring.monitor};
}

template <typename Build>
std::shared_ptr<Communicator> start(const Wiring& wiring, const Build& build) {
  StatusPage status = wiring.status;
  status.enter_collective("start-up");
  try {
    auto group = build();
    group->agree("the end of start-up");  // rank 0 serves the store, and may not leave earlier
    status.leave_collective();
    return group;
  } catch (const c10::DistNetworkError& error) {
    throw PeerError(concat("rank 0 went away during start-up: ", error.what_without_backtrace()));
  }
}

}  // namespace

std::shared_ptr<Communicator> Communicator::connect(const Meeting& meeting, const Wiring& wiring) {
  const bool on_cpu = wiring.device.is_cpu();
  if (wiring.backend == (on_cpu ? "nccl" : "shm")) {
    throw UsageError(concat("the ", wiring.backend, " backend cannot carry tensors on ",
                            wiring.device, "; use --backend auto"));
  }
  return start(wiring, [&] {
    const Channel control = connect_on_cpu(meeting, wiring);
    if (on_cpu) return std::make_shared<Communicator>(control, control, meeting, wiring);
    return std::make_shared<Communicator>(connect_on_gpu(meeting, wiring), control, meeting,
                                          wiring);
  });
}

std::shared_ptr<Communicator> Communicator::adopt(const Channel& data, const Meeting& meeting,
                                                  const Wiring& wiring) {
  return start(wiring, [&] {
    auto group =
        std::make_shared<Communicator>(data, connect_on_cpu(meeting, wiring), meeting, wiring);
    group->must_end_backend_ = false;
    return group;
  });
}

}  // namespace xlaunch::detail
