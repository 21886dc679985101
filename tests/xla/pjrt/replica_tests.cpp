#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include "lib/base/atomic_file.h"
#include "tests/xla/pjrt/support.h"

namespace xlaunch::detail::xla::test {
namespace {

/// Whether every one of many gathers, launched without waiting, has each rank's values in its
/// place. The rank's program is its own, and rank 0 runs others in between.
bool gathers_in_order(Client& client, const Placement& placement, int rank, int ballast) {
  const int ranks = static_cast<int>(placement.replicas.size());
  auto gather = client.compile(gather_program(ranks, ballast + rank), placement);
  if (rank == 1) gather = client.load(client.save(*gather).value_or(""), placement);
  const auto local = client.compile(binary_program("maximum"), alone(client, placement.device));
  std::vector<Launch> launches;
  for (int step = 0; step < 50; ++step) {
    auto own =
        upload(client, {static_cast<float>(rank), static_cast<float>(step)}, placement.device);
    if (rank == 0) own = run(client, *local, own).outputs[0];
    launches.push_back(run(client, *gather, own));
  }
  bool right = true;
  for (float step = 0; const Launch& launch : launches) {
    Floats expected;
    for (int peer = 0; peer < ranks; ++peer) {
      expected.insert(expected.end(), {static_cast<float>(peer), step});
    }
    right &= download(client, *launch.outputs[0], expected.size()) == expected;
    ++step;
  }
  return right;
}

TEST_CASE("threads run their own replicas" * doctest::test_suite("threads")) {
  const auto client = client_of(cpu_plugin());
  int ballast = 1;
  SUBCASE("on their own threads") {}
  SUBCASE("on the plugin's") { ballast = 4096; }
  for (const auto& devices : std::vector<std::vector<std::size_t>>{{3, 1}, {2, 0, 3, 1}}) {
    std::vector<int> ids;
    ids.reserve(devices.size());
    for (const std::size_t device : devices) ids.push_back(client->devices().at(device).id);
    std::vector<std::future<bool>> ranks;
    ranks.reserve(devices.size());
    for (int rank = 0; const std::size_t device : devices) {
      ranks.push_back(std::async(std::launch::async, gathers_in_order, std::ref(*client),
                                 Placement{device, ids}, rank++, ballast));
    }
    for (auto& rank : ranks) CHECK(rank.get());
  }
}

KeyValueStore store_in_files() {
  return {.put = [](const std::string& key, const std::string& value) { replace_file(key, value); },
          .get = [](const std::string& key, auto timeout) -> std::optional<std::string> {
            const auto deadline = std::chrono::steady_clock::now() + timeout;
            while (!fs::exists(key)) {
              if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
              std::this_thread::sleep_for(std::chrono::milliseconds(2));
            }
            return concat(std::ifstream(key, std::ios::binary).rdbuf());
          }};
}

TEST_CASE("a process runs its replica of a slice" * doctest::test_suite("slice")) {
  const Environment environment = current_environment();
  const int rank = std::stoi(environment.at("RANK"));
  const int ranks = std::stoi(environment.at("WORLD_SIZE"));
  const Variable tpu("MOCK_PJRT_TPU", "v4");
  const KeyValueStore store = store_in_files();
  const auto client = client_of(mock_plugin(), store);
  CHECK(client->devices().size() == 1);
  CHECK(client->all_devices() == ranks);
  store.put(concat("id/", rank), concat(client->devices()[0].id));
  Placement placement;
  for (int peer = 0; peer < ranks; ++peer) {
    const auto id = store.get(concat("id/", peer), std::chrono::minutes(2));
    placement.replicas.push_back(std::stoi(id.value_or("")));
  }
  CHECK(placement.replicas.front() != 0);
  CHECK(gathers_in_order(*client, placement, rank, 4096));
}

// In the rest, what counts is that the process ends well.

TEST_CASE("a client is dropped while it is stuck" * doctest::test_suite("drop")) {
  static std::atomic<bool> ended = false;
  {
    const auto client = client_of(cpu_plugin());
    // Its peer never comes.
    const Placement pair{0, {client->devices()[0].id, client->devices()[1].id}};
    const auto program = client->compile(gather_program(2, 4096), pair);
    run(*client, *program, upload(*client, {1, 2}), {}, [] { ended = true; });
  }
  CHECK_FALSE(ended);
}

TEST_CASE("the process exits with work in flight" * doctest::test_suite("exit")) {
  // Made before the plugin is loaded, and so destroyed after its static objects.
  static std::shared_ptr<Client> client;
  static std::vector<Launch> launches;
  client = client_of(cpu_plugin());
  const auto program = client->compile(kLongProgram, alone(*client, 2));
  launches.push_back(run(*client, *program, upload(*client, {1, 2}, 2)));
  static std::atomic<bool> ended = false;
  launches.push_back(run(*client, *program, launches.back().outputs[0], {}, [] { ended = true; }));
  // Like a static object that the plugin makes late, this runs before the earlier handlers.
  std::atexit([] {
    if (!ended) std::_Exit(1);
  });
  CHECK(launches.back().outputs.size() == 2);
}

TEST_CASE("a forked child cannot use the client, and may drop it" * doctest::test_suite("fork")) {
  auto client = client_of(cpu_plugin());
  auto program = client->compile(kLongProgram, alone(*client));
  Launch launch = run(*client, *program, upload(*client, {1, 0}));
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    int refused = 0;
    for (const auto& use : std::vector<std::function<void()>>{
             launch.wait, [&] { download(*client, *launch.outputs[0]); }}) {
      try {
        use();
      } catch (const std::runtime_error& error) {
        refused += std::string_view(error.what()).find("forked") != std::string::npos ? 1 : 0;
      }
    }
    launch = {};
    program = nullptr;
    client = nullptr;
    std::exit(refused == 2 ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(download(*client, *launch.outputs[0])[1] == doctest::Approx(0.739085));
}

}  // namespace
}  // namespace xlaunch::detail::xla::test
