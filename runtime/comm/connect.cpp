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
std::string announce(const Rendezvous& rendezvous, const std::string& key,
                     const std::string& text) {
  if (rendezvous.rank == 0) rendezvous.store->set(key, text);
  return rendezvous.store->get_to_str(key);
}

/// Waits for every rank, and returns one rank's objection, or "" if none has any.
std::string vote(const Rendezvous& rendezvous, const std::string& topic,
                 const std::string& objection) {
  c10d::Store& store = *rendezvous.store;
  if (!objection.empty()) store.set(topic + "/objection", objection);
  if (store.add(topic + "/votes", 1) == rendezvous.size) {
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

std::string missing_ranks(const Rendezvous& rendezvous) {
  std::vector<int> missing;
  for (int rank = 0; rank < rendezvous.size; ++rank) {
    if (!rendezvous.store->check({concat("arrived/", rank)})) missing.push_back(rank);
  }
  return name_ranks(missing);
}

/// The first meeting of the ranks: also where one that never comes is named.
bool on_one_host(const Rendezvous& rendezvous, const GroupOptions& options) {
  rendezvous.store->set(concat("arrived/", rendezvous.rank), host_name());
  const std::string identity = host_identity(options.node_rank);
  try {
    const bool with_rank_0 = announce(rendezvous, "host", identity) == identity;
    return vote(rendezvous, "host", with_rank_0 ? "" : "elsewhere").empty();
  } catch (const c10::DistStoreError&) {
    throw PeerError(concat(missing_ranks(rendezvous), " did not start a runtime within ",
                           std::chrono::duration<double>(rendezvous.timeout).count(),
                           " s; if that is only slowness, raise --hang-timeout"));
  }
}

/// The segment, or the reason why some rank cannot have it.
std::pair<std::unique_ptr<shm::Segment>, std::string> share_memory(const Rendezvous& rendezvous) {
  std::unique_ptr<shm::Segment> segment;
  std::string objection;
  const auto attempt = [&](const auto& open) {
    try {
      segment = open();
    } catch (const std::runtime_error& error) {
      objection = concat("rank ", rendezvous.rank, ": ", error.what());
    }
  };
  if (rendezvous.rank == 0) attempt([&] { return shm::Segment::create(rendezvous.size); });
  const std::string ticket = announce(rendezvous, "ticket", segment ? segment->ticket() : "");
  if (rendezvous.rank != 0 && !ticket.empty()) {
    attempt([&] { return shm::Segment::join(ticket, rendezvous.rank, rendezvous.size); });
  }
  return {std::move(segment), vote(rendezvous, "shm", objection)};
}

void mention_gloo(const Rendezvous& rendezvous, const std::string& objection) {
  if (rendezvous.rank != 0) return;
  std::cerr << concat("xlaunch: using Gloo, as memory cannot be shared (", objection, ")\n");
}

Channel connect_on_one_host(const Rendezvous& rendezvous, const GroupOptions& options) {
  if (options.backend != "gloo") {
    auto [segment, objection] = share_memory(rendezvous);
    if (objection.empty()) {
      return {make_shm_backend(std::move(segment), rendezvous.timeout), options.status};
    }
    if (options.backend == "shm") {
      throw UsageError(
          concat("the shm backend cannot start (", objection, "); use --backend gloo"));
    }
    mention_gloo(rendezvous, objection);
  }
  return {make_gloo_backend(rendezvous, "127.0.0.1"), options.status};
}

/// Where the other hosts can reach this one; empty if that is unknown.
std::string own_address(const Rendezvous& rendezvous, const std::string& master) {
  const Route route = master.empty() ? Route() : route_to(master);
  // On the master, its name often means 127.0.1.1. The other hosts know its real address.
  const std::string real =
      vote(rendezvous, "master", is_loopback(route.remote) ? "" : route.remote);
  return is_loopback(route.local) && !real.empty() ? route_to(real).local : route.local;
}

/// The ranks on this host, and the first ranks of all hosts.
std::pair<Rendezvous, Rendezvous> levels_of(const Rendezvous& rendezvous, const Channel& all,
                                            const GroupOptions& options) {
  const auto host =
      static_cast<std::int64_t>(std::hash<std::string>{}(host_identity(options.node_rank)));
  const at::Tensor hosts = at::empty({rendezvous.size}, at::kLong);
  all.all_gather(hosts, at::full({1}, host, at::kLong), "start-up").wait();
  Rendezvous on_host{with_prefix(concat("host", host), rendezvous.store), 0, 0, rendezvous.timeout};
  Rendezvous leaders{with_prefix("leaders", rendezvous.store), 0, 0, rendezvous.timeout};
  std::set<std::int64_t> seen;
  for (int rank = 0; rank < rendezvous.size; ++rank) {
    if (rank == rendezvous.rank) {
      on_host.rank = on_host.size;
      leaders.rank = leaders.size;
    }
    const std::int64_t theirs = hosts.const_data_ptr<std::int64_t>()[rank];
    if (theirs == host) ++on_host.size;
    if (seen.insert(theirs).second) ++leaders.size;
  }
  return {on_host, leaders};
}

Channel connect_across_hosts(const Rendezvous& rendezvous, const GroupOptions& options) {
  if (options.backend == "shm") {
    throw UsageError("the shm backend needs all ranks on one host; use --backend auto or gloo");
  }
  const std::string address = own_address(rendezvous, options.master_addr);
  const BackendHandle gloo = make_gloo_backend(rendezvous, address);
  Channel all(gloo, options.status);
  if (options.backend == "gloo") return all;
  const auto [on_host, leaders] = levels_of(rendezvous, all, options);
  if (leaders.size == rendezvous.size) return all;
  auto [segment, own_objection] = share_memory(on_host);
  if (const std::string objection = vote(rendezvous, "shm", own_objection); !objection.empty()) {
    mention_gloo(rendezvous, objection);
    return all;
  }
  return {make_two_level_backend(gloo, make_shm_backend(std::move(segment), rendezvous.timeout),
                                 on_host.rank == 0 ? make_gloo_backend(leaders, address) : nullptr),
          options.status};
}

Channel with_timeout_of(const GroupOptions& options, Channel channel) {
  // The shm backend's own time-out leaves a suspension out.
  if (options.has_launcher && channel.name() != "shm") channel.leave_timeout_to_launcher();
  return channel;
}

Channel connect_on_cpu(const Rendezvous& rendezvous, const GroupOptions& options) {
  return with_timeout_of(options, on_one_host(rendezvous, options)
                                      ? connect_on_one_host(rendezvous, options)
                                      : connect_across_hosts(rendezvous, options));
}

/// After the ranks have met on the CPU.
Channel connect_on_gpu(const Rendezvous& rendezvous, const GroupOptions& options) {
  Rendezvous for_data = rendezvous;
  for_data.store = with_prefix("data", rendezvous.store);
  if (options.backend == "gloo") {
    return with_timeout_of(
        options, {connect_on_cpu(for_data, options).backend(), options.status, options.monitor});
  }
  // The monitor shows the launcher any collective of ours that does not end.
  if (options.has_launcher) for_data.timeout = kEndlessTimeout;
  const auto host_of = [store = rendezvous.store](int rank) {
    return store->get_to_str(concat("arrived/", rank));
  };
  return {start_nccl(for_data, options.device, options.join_timeout, host_of), options.status,
          options.monitor};
}

template <typename Build>
std::shared_ptr<Communicator> start(const GroupOptions& options, const Build& build) {
  StatusPage status = options.status;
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

std::shared_ptr<Communicator> Communicator::connect(const Rendezvous& rendezvous,
                                                    const GroupOptions& options) {
  const bool on_cpu = options.device.is_cpu();
  if (options.backend == (on_cpu ? "nccl" : "shm")) {
    throw UsageError(concat("the ", options.backend, " backend cannot carry tensors on ",
                            options.device, "; use --backend auto"));
  }
  return start(options, [&] {
    const Channel control = connect_on_cpu(rendezvous, options);
    if (on_cpu) return std::make_shared<Communicator>(control, control, rendezvous, options);
    return std::make_shared<Communicator>(connect_on_gpu(rendezvous, options), control, rendezvous,
                                          options);
  });
}

std::shared_ptr<Communicator> Communicator::adopt(const Channel& data, const Rendezvous& rendezvous,
                                                  const GroupOptions& options) {
  return start(options, [&] {
    auto group = std::make_shared<Communicator>(data, connect_on_cpu(rendezvous, options),
                                                rendezvous, options);
    group->must_end_backend_ = false;
    return group;
  });
}

}  // namespace xlaunch::detail
