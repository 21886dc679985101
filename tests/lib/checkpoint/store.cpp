// The contract of Store, and the checkpoint logic on top of it, for every implementation.
#include <doctest/doctest.h>

#include <set>

#include "lib/base/environment.h"
#include "lib/base/error.h"
#include "tests/lib/checkpoint/memory_store.h"
#include "tests/lib/checkpoint/samples.h"

namespace xlaunch::store {
namespace {

struct StoreFixture {
  std::shared_ptr<Store> store;
  Location folder;  // does not exist yet

  void put(const Location& file, std::string_view text) const {
    const auto output = store->write(file);
    output->write(text.data(), text.size());
    output->commit();
  }

  [[nodiscard]] std::string get(const Location& file) const {
    const auto input = store->read(file);
    std::string text(input->bytes(), '\0');
    input->read(0, text.size(), text.data());
    return text;
  }

  /// The folders in the listing, but for hidden and set-aside ones.
  [[nodiscard]] std::string listed() const {
    std::set<std::string> found;
    for (const Store::Child& child : store->list(folder)) {
      if (child.is_folder && child.name.starts_with("step-")) found.insert(child.name);
    }
    return join(found, " ");
  }

  [[nodiscard]] Location stage(const std::string& name) const {
    Location staged = store->begin(folder / name);
    put(staged / "file", name);
    return staged;
  }

  void add(const std::string& name) const { store->commit(stage(name), folder / name); }

  Location save_step(CheckpointWriter& writer, std::int64_t step,
                     std::optional<double> metric = {}) const {
    const Location staged = writer.begin(step);
    Manifest manifest = write_sample(*store, staged, step);
    manifest.metric = metric;
    return writer.commit(staged, manifest, {.keep_last = 2, .keep_best = 1});
  }
};

struct OnDisk : StoreFixture {
  OnDisk() {
    folder = scratch.path() / "run";
    store = open_store(folder);
  }

  ScratchFolder scratch;
};

/// The file system has no such folder, and `open_store` refuses it, so nothing can bypass the
/// store.
struct InMemory : StoreFixture {
  InMemory() : StoreFixture{std::make_shared<MemoryStore>(), "memory://bucket/run"} {}
};

/// tests/cluster/store/ runs these again with the URL of a server.
struct OnDiskOrAtUrl : OnDisk {
  OnDiskOrAtUrl() {
    const auto url = lookup(current_environment(), "TEST_STORE_URL");
    if (!url) return;
    folder = *url / scratch.path().filename() / "run";
    store = open_store(folder);
  }
};

#define EVERY_STORE OnDiskOrAtUrl, InMemory

TEST_CASE_TEMPLATE("store: a file appears whole, once it is committed", Fixture, EVERY_STORE) {
  const Fixture at;
  const Location file = at.folder / "file";
  auto output = at.store->write(file);
  output->write("abc", 3);
  output->write("def", 3);
  CHECK_FALSE(at.store->stat(file).exists);
  CHECK_THROWS_WITH_AS(std::ignore = at.get(file), doctest::Contains(file.c_str()), DamagedError);
  output->commit();
  CHECK(at.get(file) == "abcdef");

  output = at.store->write(file);
  output->write("unfinished", 10);
  output.reset();
  CHECK(at.get(file) == "abcdef");
}

TEST_CASE_TEMPLATE("store: any range of a file can be read", Fixture, EVERY_STORE) {
  const Fixture at;
  at.put(at.folder / "file", "abcdef");
  const auto input = at.store->read(at.folder / "file");
  std::string part = "..";
  input->read(4, 2, part.data());
  CHECK(part == "ef");
  CHECK_THROWS_AS(input->read(5, 2, part.data()), DamagedError);
}

TEST_CASE_TEMPLATE("store: stat and list tell files from folders", Fixture, EVERY_STORE) {
  const Fixture at;
  CHECK_FALSE(at.store->stat(at.folder).exists);
  CHECK(at.store->list(at.folder).empty());
  const Location file = at.folder / "step-file";
  at.put(file, "a");
  CHECK(at.store->stat(at.folder).is_folder);
  CHECK(at.store->stat(at.folder).real_name == "run");
  const Store::Status before = at.store->stat(file);
  CHECK((before.exists && !before.is_folder));
  CHECK(at.store->list(at.folder).at(0).name == "step-file");
  CHECK(at.listed().empty());

  CHECK(at.store->stat(file).version == before.version);
  at.put(file, "b");
  CHECK(at.store->stat(file).version != before.version);
}

TEST_CASE_TEMPLATE("store: a checkpoint is listed from its commit on", Fixture, EVERY_STORE) {
  const Fixture at;
  const Store::Lock lock = at.store->lock(at.folder);
  const Location staged = at.store->begin(at.folder / "step-a");
  CHECK(staged.parent_path() == at.folder);
  CHECK(at.store->stat(staged).exists);
  at.put(staged / kManifestName, "last");
  CHECK(at.get(staged / kManifestName) == "last");
  CHECK(at.listed().empty());

  const Location committed = at.store->commit(staged, at.folder / "step-a");
  CHECK(at.listed() == "step-a");
  at.store->abandon(committed);
  CHECK(at.get(committed / kManifestName) == "last");

  const Location abandoned = at.stage("step-b");
  at.store->abandon(abandoned);
  CHECK_FALSE(at.store->stat(abandoned).exists);
}

TEST_CASE_TEMPLATE("store: remove deletes, and set_aside only hides", Fixture, EVERY_STORE) {
  const Fixture at;
  const Store::Lock lock = at.store->lock(at.folder);
  for (const char* name : {"step-a", "step-ab", "step-c", "step-d"}) at.add(name);
  at.store->remove(at.folder, {"step-a", "step-c"});
  CHECK(at.listed() == "step-ab step-d");
  CHECK_FALSE(at.store->stat(at.folder / "step-a/file").exists);
  const Location aside = at.store->set_aside(at.folder / "step-d");
  CHECK(at.listed() == "step-ab");
  CHECK(at.get(aside / "file") == "step-d");
}

TEST_CASE_TEMPLATE("store: the lock has one holder, and clears only unfinished work", Fixture,
                   EVERY_STORE) {
  const Fixture at;
  Store::Lock lock = at.store->lock(at.folder);
  at.add("step-a");
  at.add("step-b");
  const Location aside = at.store->set_aside(at.folder / "step-b");
  const Location unfinished = at.stage("step-c");
  at.put(at.folder / "notes", "mine");
  CHECK_THROWS_AS(std::ignore = at.store->lock(at.folder), UsageError);
  CHECK(at.store->stat(unfinished).exists);

  lock.reset();
  lock = at.store->lock(at.folder);
  CHECK_FALSE(at.store->stat(unfinished).exists);
  CHECK(at.listed() == "step-a");
  CHECK(at.get(aside / "file") == "step-b");
  CHECK(at.get(at.folder / "notes") == "mine");
}

TEST_CASE_TEMPLATE("store: checkpoints are saved, retained and read back", Fixture, EVERY_STORE) {
  const Fixture at;
  CheckpointWriter writer(at.store, at.folder);
  for (int step = 1; step <= 5; ++step) at.save_step(writer, step, std::abs(step - 2));
  at.save_step(writer, 5);
  at.save_step(writer, 5);
  CHECK(at.listed() == "step-000000002 step-000000004 step-000000005-3");
  CHECK(best_checkpoint(at.store, at.folder, false).value_or(Entry()).step == 2);

  const Checkpoint newest(at.store, list_checkpoints(*at.store, at.folder).at(0).path);
  CHECK(newest.manifest().metric == 3);
  verify_all(newest);
  std::array<float, 6> values{};
  newest.read("model0/tied", 0, 6, values.data());
  CHECK(values == kSampleValues);
}

TEST_CASE_TEMPLATE("store: damage is found, kept and set aside", Fixture, EVERY_STORE) {
  const Fixture at;
  CheckpointWriter writer(at.store, at.folder);
  at.save_step(writer, 1);
  const Location damaged = at.save_step(writer, 2);
  at.put(damaged / "rank-00000.safetensors", "short");
  CHECK_THROWS_AS(verify_all(Checkpoint(at.store, damaged)), DamagedError);
  at.save_step(writer, 3);
  CHECK(at.listed() == "step-000000001 step-000000002 step-000000003");

  const Location aside = writer.set_aside(damaged);
  CHECK(at.listed() == "step-000000001 step-000000003");
  CHECK_NOTHROW(verify_all(Checkpoint(at.store, at.save_step(writer, 2))));
  CHECK(at.get(aside / "rank-00000.safetensors") == "short");
}

TEST_CASE("the local store leaves links alone, and a broken one keeps its name") {
  const OnDisk at;
  const OnDisk elsewhere;
  CheckpointWriter writer(at.store, at.folder);
  CheckpointWriter other(elsewhere.store, elsewhere.folder);
  std::filesystem::create_symlink(elsewhere.save_step(other, 1), at.folder / "step-000000001");
  std::filesystem::create_symlink("nowhere", at.folder / "step-000000004");
  std::filesystem::create_symlink("step-000000001", at.folder / "latest");
  for (int step = 2; step <= 4; ++step) at.save_step(writer, step);
  CHECK(at.listed() == "step-000000001 step-000000003 step-000000004-2");
  CHECK(at.store->stat(at.folder / "latest/.").real_name == "step-000000001");
}

}  // namespace
}  // namespace xlaunch::store
