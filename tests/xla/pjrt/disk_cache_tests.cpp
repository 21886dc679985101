#include <sys/stat.h>

#include <future>
#include <set>

#include "runtime/device/xla/pjrt/disk_cache.h"
#include "tests/xla/pjrt/support.h"

namespace xlaunch::detail::xla::test {
namespace {

struct Cached {
  Cached() { fs::remove_all(folder); }

  DiskCache open(std::uintmax_t most_bytes = 1 << 30) {
    return {client, folder, [this](const std::string& text) { warnings.push_back(text); },
            most_bytes};
  }
  [[nodiscard]] std::set<fs::path> files() const {
    return {fs::directory_iterator(folder), fs::directory_iterator()};
  }
  /// Returns its new file.
  fs::path keep(DiskCache& cache, const std::string& text) const {
    const auto before = fs::exists(folder) ? files() : std::set<fs::path>{};
    cache.keep(text, place, *client->compile(text, place));
    for (const fs::path& file : files()) {
      if (!before.contains(file)) return file;
    }
    return {};
  }

  fs::path folder = "cache/xla";
  std::shared_ptr<Client> client = client_of(cpu_plugin());
  Placement place = alone(*client, 1);
  std::vector<std::string> warnings;
  std::string add = binary_program("add");
  std::string multiply = binary_program("multiply");
};

TEST_SUITE_BEGIN("cache");

TEST_CASE_FIXTURE(Cached, "a loaded program gives the same bits, and takes its donation") {
  const std::string text = binary_program("power", /*donates=*/true);
  const auto compiled = client->compile(text, place);
  CHECK(open().find(text, place) == nullptr);
  open().keep(text, place, *compiled);
  const Floats input{0.3F, 2.7F};
  const Floats expected =
      download(*client, *run(*client, *compiled, upload(*client, input, 1)).outputs[0]);

  client = client_of(cpu_plugin());
  const auto loaded = open().find(text, place);
  REQUIRE(loaded != nullptr);
  CHECK_FALSE(client->save(*loaded).has_value());
  const auto argument = upload(*client, input, 1);
  CHECK(download(*client, *run(*client, *loaded, argument, {0}).outputs[0]) == expected);
  CHECK(download(*client, *run(*client, *loaded, argument).outputs[0]) == expected);
  CHECK_THROWS_WITH(download(*client, *argument), doctest::Contains("donated"));
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Cached, "another program, placement, plugin or flag is not found") {
  DiskCache cache = open();
  const fs::path file = keep(cache, add);
  CHECK(cache.find(multiply, place) == nullptr);
  CHECK(cache.find(add, alone(*client, 0)) == nullptr);
  CHECK(cache.find(add, {1, {place.replicas[0], client->devices()[0].id}}) == nullptr);
  // As if the names' hashes were equal.
  fs::copy_file(file, keep(cache, multiply), fs::copy_options::overwrite_existing);
  CHECK(cache.find(multiply, place) == nullptr);

  client = client_of(mock_plugin());
  CHECK(open().find(add, place) == nullptr);
  for (const char* name : {"XLA_FLAGS", "LIBTPU_INIT_ARGS"}) {
    const auto plugin = load_plugin(cpu_plugin(), kVersion);
    client = Client::create(plugin, {});
    CHECK(open().find(add, place) != nullptr);
    const Variable flags(name, "--xla_cpu_enable_fast_math=true");
    client = Client::create(plugin, {});
    CHECK(open().find(add, place) == nullptr);
  }
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Cached, "a bad entry is told once, and replaced") {
  DiskCache cache = open();
  const fs::path file = keep(cache, add);
  const std::uintmax_t size = fs::file_size(file);
  const char* reason = "it is damaged";
  SUBCASE("empty") { fs::resize_file(file, 0); }
  SUBCASE("cut") { fs::resize_file(file, size - 1); }
  SUBCASE("changed") {
    std::fstream(file, std::ios::in | std::ios::out).seekp(static_cast<long>(size) - 100) << "oops";
  }
  SUBCASE("open to others") {
    fs::permissions(file, fs::perms::others_write, fs::perm_options::add);
    reason = "another user";
  }
  CHECK(cache.find(add, place) == nullptr);
  CHECK(cache.find(add, place) == nullptr);
  keep(cache, add);
  CHECK(cache.find(add, place) != nullptr);
  REQUIRE(warnings.size() == 1);
  CHECK_HAS(warnings[0], reason);
}

TEST_CASE_FIXTURE(Cached, "entries are private whatever the umask") {
  const mode_t mask = umask(0);
  DiskCache cache = open();
  const fs::path file = keep(cache, add);
  umask(mask);
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE_FIXTURE(Cached, "a folder that cannot be written is told once") {
  folder = write_file("a-file") / "xla";
  DiskCache cache = open();
  for (const std::string& text : {add, multiply}) {
    CHECK(cache.find(text, place) == nullptr);
    cache.keep(text, place, *client->compile(text, place));
  }
  REQUIRE(warnings.size() == 1);
  CHECK_HAS(warnings[0], "cannot be kept in");
}

TEST_CASE_FIXTURE(Cached, "nothing is kept without a folder, or by a plugin that cannot") {
  const Variable cannot("MOCK_PJRT_NO_SERIALIZE", "1");
  SUBCASE("no folder") { folder.clear(); }
  SUBCASE("the plugin") { client = client_of(mock_plugin()); }
  open().keep(add, place, *client->compile(add, place));
  CHECK(open().find(add, place) == nullptr);
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Cached, "the least recently used entry goes first, and no other file") {
  DiskCache roomy = open();
  const fs::path used = keep(roomy, add);
  const fs::path unused = keep(roomy, multiply);
  const fs::path other = write_file(folder / "notes.pjrt", std::string(100'000, 'x'));
  for (int hours = 3; const fs::path& file : {other, used, unused}) {
    fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::hours(hours--));
  }
  DiskCache tight = open(fs::file_size(used) * 5 / 2);
  REQUIRE(tight.find(add, place) != nullptr);
  const fs::path newest = keep(tight, binary_program("divide"));
  CHECK(files() == std::set{used, newest, folder / "notes.pjrt"});
}

TEST_CASE_FIXTURE(Cached, "a reader never sees half of what others write") {
  const auto program = client->compile(add, place);
  const auto keeps_and_finds = [&] {
    DiskCache cache = open();
    bool found = true;
    for (int round = 0; round < 10; ++round) {
      cache.keep(add, place, *program);
      found &= cache.find(add, place) != nullptr;
    }
    return found;
  };
  auto other = std::async(std::launch::async, keeps_and_finds);
  CHECK(keeps_and_finds());
  CHECK(other.get());
  CHECK(files().size() == 1);
}

TEST_SUITE_END();

}  // namespace
}  // namespace xlaunch::detail::xla::test
