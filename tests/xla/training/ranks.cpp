#include "tests/xla/training/ranks.h"

#include <iostream>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "runtime/api/rank_owner.h"
#include "runtime/comm/backend.h"
#include "runtime/device/open.h"
#include "runtime/device/xla/start.h"

// NOLINTBEGIN(concurrency-mt-unsafe): the runtime takes its settings from the environment
namespace {

namespace internal = xlaunch::detail;

void run_thread(const internal::Rendezvous& rendezvous,
                const std::function<void(xlaunch::Runtime&)>& body) {
  try {
    const c10::Device id(c10::kPrivateUse1, static_cast<c10::DeviceIndex>(rendezvous.rank));
    const auto device = internal::open_device(id, {}, xlaunch::StatusPage::attach(""));
    const auto backend = device->make_backend(internal::make_gloo_backend(rendezvous, "127.0.0.1"));
    xlaunch::Runtime runtime(*backend, rendezvous.store, id);
    CHECK(runtime.backend_name() == "xla");
    body(runtime);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    std::_Exit(1);  // the other threads would wait for this one
  }
}

}  // namespace

int ranks_in_process() {
  return std::getenv("TEST_THREADS") == nullptr ? 1 : std::stoi(std::getenv("TEST_THREADS"));
}

void on_each_rank(const Flags& flags, const std::function<void(xlaunch::Runtime&)>& body) {
  for (const auto& [name, value] : flags) setenv(("XLAUNCH_" + name).c_str(), value.c_str(), 1);
  if (const int size = ranks_in_process(); size == 1) {
    xlaunch::Runtime runtime;
    body(runtime);
  } else {
    internal::xla::start_alone(std::getenv("XLAUNCH_PJRT_PLUGIN"));
    // It sets a variable, which the threads could not do at once.
    internal::claim_place(xlaunch::current_environment());
    const auto store = c10::make_intrusive<c10d::HashStore>();
    std::vector<std::jthread> threads;
    threads.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back(run_thread,
                           internal::Rendezvous{store, rank, size, std::chrono::minutes(5)}, body);
    }
  }
  for (const auto& [name, value] : flags) unsetenv(("XLAUNCH_" + name).c_str());
}
// NOLINTEND(concurrency-mt-unsafe)

std::int64_t programs_so_far(const xlaunch::Runtime& runtime) {
  runtime.barrier();
  const auto counts = internal::xla::statistics();
  runtime.barrier();
  return counts.programs_compiled + counts.programs_loaded;
}
