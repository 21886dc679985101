#include "lib/checkpoint/spool.h"

#include <pwd.h>
#include <sys/stat.h>

#include <random>

#include "lib/base/atomic_file.h"
#include "lib/base/environment.h"
#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace fs = std::filesystem;
namespace {

constexpr const char* kSpoolLockExtension = ".lock";

fs::path cache_folder() {
  const Environment environment = current_environment();
  if (const auto cache = lookup(environment, "XDG_CACHE_HOME"))
    return fs::absolute(*cache) / "xlaunch";
  if (const auto home = lookup(environment, "HOME")) return fs::absolute(*home) / ".cache/xlaunch";
  passwd entry{};
  passwd* user = nullptr;
  std::array<char, 16384> text{};
  getpwuid_r(getuid(), &entry, text.data(), text.size(), &user);
  if (user != nullptr) return fs::path(user->pw_dir) / ".cache/xlaunch";
  throw UsageError("files for an object store wait on the local disk; set XDG_CACHE_HOME");
}

void remove_spool(const fs::path& folder) {
  std::error_code error;  // the next Spool tries again
  fs::remove_all(folder, error);
  if (!error) fs::remove(folder.native() + kSpoolLockExtension, error);
}

void remove_orphaned_spools(const fs::path& root) {
  for (fs::path path : fs::directory_iterator(root)) {
    if (path.extension() != kSpoolLockExtension) continue;
    const FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (file.is_open() && try_lock_file(file, F_WRLCK) == 0) remove_spool(path.replace_extension());
  }
}

}  // namespace

Spool::Spool() {
  // By host, as locks on a shared home may not reach other hosts.
  const fs::path root = cache_folder() / "spool" / host_name();
  const auto fail = [&root](int error) {
    throw std::system_error(
        error, std::generic_category(),
        concat("cannot write in ", root.string(), " (XDG_CACHE_HOME chooses another folder)"));
  };
  std::error_code error;
  fs::create_directories(root, error);
  if (error) fail(error.value());
  remove_orphaned_spools(root);
  // Another process may take a lock file for an orphan before we have locked it.
  for (bool is_ours = false; !is_ours;) {
    path_ = root / concat(getpid(), '-', std::random_device()());
    const std::string name = path_.native() + kSpoolLockExtension;
    lock_ = FileDescriptor(open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!lock_.is_open()) fail(errno);
    const int refusal = try_lock_file(lock_, F_WRLCK);
    is_ours = refusal != EAGAIN && refusal != EACCES && fs::exists(name);
  }
  if (mkdir(path_.c_str(), 0700) != 0) fail(errno);
}

Spool::~Spool() { remove_spool(path_); }

fs::path Spool::keep(const Location& folder_url) {
  std::string name = folder_url;
  name.erase(name.find("://"), 2);
  fs::path kept = cache_folder() / "kept" / name;
  fs::create_directories(kept);
  const std::vector<fs::path> files(fs::directory_iterator{path_}, fs::directory_iterator{});
  for (const fs::path& file : files) fs::rename(file, kept / file.filename());
  sync_folder(kept);
  return kept;
}

}  // namespace xlaunch::store
