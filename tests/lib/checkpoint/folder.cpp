#include <doctest/doctest.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cmath>
#include <csignal>
#include <set>

#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"
#include "tests/lib/checkpoint/samples.h"

namespace xlaunch::store {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;

fs::path save(CheckpointWriter& writer, std::int64_t step, std::optional<double> metric = {},
              const Retention& retention = {}) {
  const fs::path staged = writer.begin(step);
  Manifest manifest = write_sample(staged, step);
  manifest.metric = metric;
  return writer.commit(staged, manifest, retention);
}

std::string steps(const fs::path& folder) {
  std::vector<std::int64_t> found;
  for (const Entry& listed : list_checkpoints(*open_store(folder), folder))
    found.push_back(listed.step);
  return join(found, " ");
}

std::string names(const fs::path& folder) {
  std::set<std::string> found;
  for (const auto& entry : fs::directory_iterator(folder)) found.insert(entry.path().filename());
  found.erase(".xlaunch-lock");
  return join(found, " ");
}

std::int64_t best_step(const fs::path& folder, bool higher_is_better) {
  return best_checkpoint(open_store(folder), folder, higher_is_better).value_or(Entry{"", -1}).step;
}

/// Another process, which stops in the middle of a save and is killed by the destructor.
class Rival {
 public:
  explicit Rival(const fs::path& folder) {
    Pipe ready = make_pipe();
    pid_ = checked(fork(), "cannot fork");
    if (pid_ == 0) {
      try {
        CheckpointWriter writer(folder);
        save(writer, 1);
        write_sample(writer.begin(2), 2);
        ready.write_end.close();
        sleep(60);  // NOLINT(concurrency-mt-unsafe)
      } catch (...) {
        _exit(1);
      }
      _exit(0);
    }
    ready.write_end.close();
    char none = 0;
    CHECK(read(ready.read_end.get(), &none, 1) == 0);
  }
  Rival(const Rival&) = delete;
  Rival& operator=(const Rival&) = delete;
  ~Rival() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

/// The error of some work that can write only so many bytes to a file.
template <typename Work>
std::string error_on_full_disk(rlim_t bytes, const Work& work) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit full{bytes, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  std::string message;
  try {
    work();
  } catch (const std::system_error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  return message;
}

/// How often some work opens a file of the checkpoints that are in the folder now.
template <typename Work>
int count_opens(const fs::path& folder, const Work& work) {
  const FileDescriptor watcher(checked(inotify_init1(IN_NONBLOCK), "cannot watch"));
  for (const Entry& listed : list_checkpoints(*open_store(folder), folder)) {
    checked(inotify_add_watch(watcher.get(), listed.path.c_str(), IN_OPEN), "cannot watch");
  }
  work();
  int opens = 0;
  alignas(inotify_event) std::array<char, 4096> events{};
  for (ssize_t bytes = 0; (bytes = read(watcher.get(), events.data(), events.size())) > 0;) {
    for (std::size_t at = 0; std::cmp_less(at, bytes);) {
      const auto* event = reinterpret_cast<const inotify_event*>(&events.at(at));
      if ((event->mask & (IN_OPEN | IN_ISDIR)) == IN_OPEN) ++opens;
      at += sizeof *event + event->len;
    }
  }
  return opens;
}

TEST_CASE("keeping 3 of steps 1 to 12 leaves 10, 11 and 12, and the user's files") {
  const ScratchFolder scratch;
  for (const char* name : {"notes.txt", "step-5/a", "step-000000002", "step-000000003-old/a"}) {
    scratch.write(name, "mine");
  }
  {
    CheckpointWriter writer(scratch.path());
    for (int step = 1; step <= 12; ++step) save(writer, step);
  }
  const CheckpointWriter next(scratch.path());
  CHECK(steps(scratch.path()) == "12 11 10");
  CHECK(names(scratch.path()) ==
        "notes.txt step-000000002 step-000000003-old step-000000010 step-000000011 "
        "step-000000012 step-5");
}

TEST_CASE("steps are ordered as numbers, and an earlier step survives its own save") {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path() / "new" / "deep/";
  CHECK(list_checkpoints(*open_store(folder), folder).empty());
  CheckpointWriter writer(folder);
  for (const int step : {999999999, 1000000000, 7}) save(writer, step, {}, {.keep_last = 1});
  CHECK(steps(folder) == "1000000000 7");
  CHECK_THROWS_AS(save(writer, 8, {}, {.keep_last = 0}), UsageError);
}

TEST_CASE("the best by the metric are kept too") {
  for (const bool higher : {false, true}) {
    const ScratchFolder scratch;
    CheckpointWriter writer(scratch.path());
    CHECK(best_step(scratch.path(), higher) == -1);
    int step = 0;
    for (const double metric : {5.0, 1.0, 9.0, 2.0, std::nan(""), 8.0}) {
      save(writer, ++step, metric, {1, 2, higher});
    }
    save(writer, 7, {}, {1, 2, higher});
    CHECK(steps(scratch.path()) == (higher ? "7 6 3" : "7 4 2"));
    CHECK(best_step(scratch.path(), higher) == (higher ? 3 : 2));
    scratch.write(higher ? "step-000000003/manifest.json" : "step-000000002/manifest.json", "{");
    CHECK(best_step(scratch.path(), higher) == (higher ? 6 : 4));
  }
}

TEST_CASE("a second save of a step supersedes the first, and inherits its metric") {
  const ScratchFolder scratch;
  CheckpointWriter writer(scratch.path());
  save(writer, 4, 0.5);
  CHECK(Checkpoint(save(writer, 4)).manifest().metric == 0.5);
  CHECK(names(scratch.path()) == "step-000000004-2");
  CHECK(Checkpoint(save(writer, 4, 0.75)).manifest().metric == 0.75);
  CHECK(names(scratch.path()) == "step-000000004-3");
}

TEST_CASE("a damaged checkpoint is neither counted nor deleted") {
  const ScratchFolder scratch;
  CheckpointWriter writer(scratch.path());
  save(writer, 1);
  fs::resize_file(save(writer, 2, 0.5) / "rank-00001.safetensors", 9);
  const fs::path damaged = save(writer, 3);
  fs::remove(damaged / kManifestName);
  save(writer, 4);
  save(writer, 5);
  CHECK(steps(scratch.path()) == "5 4 3 2 1");
  save(writer, 6);
  CHECK(steps(scratch.path()) == "6 5 4 3 2");

  scratch.write("damaged-step-000000003/earlier", "");
  const fs::path aside = writer.set_aside(damaged);
  CHECK(aside.filename() == "damaged-step-000000003-2");
  CHECK(names(aside) == "rank-00000.safetensors rank-00001.safetensors");
  CHECK(steps(scratch.path()) == "6 5 4 2");
}

TEST_CASE("a save opens no earlier checkpoint, once its writer has read each") {
  constexpr int kKept = 12;
  const ScratchFolder scratch;
  int step = 0;
  const auto opens_of_a_save = [&](CheckpointWriter& writer) {
    ++step;
    return count_opens(scratch.path(), [&] { save(writer, step, step, {.keep_last = kKept}); });
  };
  {
    CheckpointWriter writer(scratch.path());
    while (step < kKept + 3) CHECK(opens_of_a_save(writer) == 0);
  }
  CheckpointWriter resumed(scratch.path());
  CHECK(opens_of_a_save(resumed) == 3 * (kKept + 1));
  CHECK(opens_of_a_save(resumed) == 0);
  CHECK(steps(scratch.path()) == "17 16 15 14 13 12 11 10 9 8 7 6 1");
}

TEST_CASE("retention follows what someone else does to checkpoints that it has read") {
  const ScratchFolder scratch;
  const ScratchFolder elsewhere;
  CheckpointWriter writer(scratch.path());
  CheckpointWriter other(elsewhere.path());
  const fs::path best = save(writer, 1, 0.1);
  const fs::path second_best = save(writer, 2, 0.2);
  const fs::path third = save(writer, 3, 0.3);
  save(writer, 4, 0.4);
  std::string expected = "5 4 3 1";

  SUBCASE("the best loses a shard") {
    fs::remove(best / "rank-00001.safetensors");
    expected = "5 4 3 2 1";
  }
  SUBCASE("the best is deleted") {
    fs::remove_all(best);
    expected = "5 4 3 2";
  }
  SUBCASE("a recent one has its manifest overwritten") {
    scratch.write(third / kManifestName, "{");
    expected = "5 4 3 2 1";
  }
  SUBCASE("one is replaced by a better one") {
    const fs::path better = save(other, 2, 0.0);
    fs::remove_all(second_best);
    fs::rename(better, second_best);
    expected = "5 4 3 2";
  }
  SUBCASE("a better one is moved in") {
    fs::rename(save(other, 0, 0.0), scratch.path() / "step-000000000");
    expected = "5 4 3 0";
  }
  save(writer, 5, 0.5);
  CHECK(steps(scratch.path()) == expected);
}

TEST_CASE("among many, the best and what goes are checked at each save, and the rest in turn") {
  // A spot check takes every second one here, so with one of these sizes it misses any given one.
  for (const int kept : {33, 34}) {
    const ScratchFolder scratch;
    CheckpointWriter writer(scratch.path());
    std::vector<fs::path> saved;
    const auto save_next = [&] {
      const auto step = std::ssize(saved);
      saved.push_back(save(writer, step, step, {.keep_last = kept}));
    };
    const auto damage = [&](int step) {
      fs::resize_file(saved[step] / "rank-00000.safetensors", 9);
    };
    while (std::ssize(saved) <= kept) save_next();

    damage(0);  // the best, whose place step 1 takes
    save_next();
    CHECK(fs::exists(saved[1]));
    damage(2);  // the next to go
    save_next();
    CHECK(fs::exists(saved[2]));
    damage(20);
    for (int more = 0; more < 3; ++more) save_next();
    CHECK(std::ssize(list_checkpoints(*open_store(scratch.path()), scratch.path())) ==
          kept + 1 + 3);
  }
}

TEST_CASE("a URL is refused, and not taken for a folder") {
  const ScratchFolder scratch;
  const fs::path before = fs::current_path();
  fs::current_path(scratch.path());
  const Contains refusal("s3://b/x is a URL");
  CHECK_THROWS_WITH_AS(CheckpointWriter{"s3://b/x"}, refusal, UsageError);
  CHECK_THROWS_WITH_AS(SafetensorsWriter("s3://b/x", {}), refusal, UsageError);
  CHECK_THROWS_WITH_AS(SafetensorsReader{"s3://b/x"}, refusal, UsageError);
  CHECK(names(".").empty());
  CHECK_NOTHROW(CheckpointWriter{"./odd://name"});
  fs::current_path(before);
}

TEST_CASE("a save that fails pushes nothing out") {
  const ScratchFolder scratch;
  CheckpointWriter writer(scratch.path());
  const fs::path first = save(writer, 1);
  const fs::path staged = writer.begin(2);
  const auto commit = [&] { writer.commit(staged, write_sample(staged, 2), {.keep_last = 1}); };
  CHECK(error_on_full_disk(50, commit) == Contains("rank-00001.safetensors: File too large"));
  CHECK(error_on_full_disk(200, commit) == Contains("manifest.json: File too large"));

  const Manifest manifest = write_sample(staged, 2);
  fs::remove(staged / "rank-00000.safetensors");
  CHECK_THROWS_WITH(writer.commit(staged, manifest, {.keep_last = 1}), Contains("is missing"));

  writer.abandon(staged);
  writer.abandon(first);
  CHECK(names(scratch.path()) == "step-000000001");
  CHECK_NOTHROW(verify_all(Checkpoint(first)));
}

TEST_CASE("a live writer keeps the folder, and a killed one leaves nothing in the way") {
  const ScratchFolder scratch;
  {
    const Rival rival(scratch.path());
    CHECK_THROWS_WITH_AS(CheckpointWriter{scratch.path()},
                         Contains(concat("pid ", rival.pid(), " on ").c_str()), UsageError);
    CHECK(names(scratch.path()) == Contains("saving"));
    CHECK(steps(scratch.path()) == "1");
  }
  scratch.write(".xlaunch-deleting-step-000000000/rank-00000.safetensors", "");
  const CheckpointWriter successor(scratch.path());
  CHECK(names(scratch.path()) == "step-000000001");
}

}  // namespace
}  // namespace xlaunch::store
