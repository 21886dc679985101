#include "runtime/device/xla/pjrt/disk_cache.h"

#include <sys/stat.h>

#include <algorithm>
#include <iomanip>

#include "lib/base/atomic_file.h"
#include "lib/base/crc32c.h"
#include "lib/base/text.h"

// An entry is its key, the plugin's saved form, and a checksum of both. Its name is only a hash, so
// the whole key is compared.
namespace xlaunch::detail::xla {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntryFormat = "xlaunch XLA program 1\n";
constexpr std::string_view kEntryExtension = ".pjrt";
constexpr int kHashDigits = 16;

bool is_entry_name(const fs::path& file) {
  const std::string stem = file.stem();
  return file.extension() == kEntryExtension && stem.size() == kHashDigits &&
         stem.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string checksum_of(std::string_view bytes) {
  const std::uint32_t sum = crc32c(bytes.data(), bytes.size());
  return {reinterpret_cast<const char*>(&sum), sizeof sum};
}

/// Without its checksum. Nothing, if there is no such file.
std::optional<std::string> read_entry(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  // A folder that cannot be used is told of when the program is kept.
  if (!file.is_open()) return std::nullopt;
  struct stat status{};
  checked(fstat(file.get(), &status), "cannot read it");
  // Loading it runs its code.
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw std::runtime_error("another user could have written it");
  }
  std::string bytes(status.st_size, '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const int count = checked(static_cast<int>(read(file.get(), &bytes[done], bytes.size() - done)),
                              "cannot read it");
    if (count == 0) break;
    done += count;
  }
  const std::size_t size = bytes.size() - std::min(bytes.size(), sizeof(std::uint32_t));
  if (bytes.substr(size) != checksum_of({bytes.data(), size})) {
    throw std::runtime_error("it is damaged");
  }
  bytes.resize(size);
  futimens(file.get(), nullptr);  // for the order of eviction; a read-only folder still serves
  return bytes;
}

// Not an AtomicFile, which would follow a link and keep the permissions of what it replaces.
void write_entry(const fs::path& path, std::string bytes) {
  require_local_path(path);
  if (fs::create_directories(path.parent_path())) {
    fs::permissions(path.parent_path(), fs::perms::owner_all);
  }
  PartialFile file(path.parent_path());
  checked(fchmod(file.descriptor(), S_IRUSR | S_IWUSR), "cannot make a file private");
  bytes += checksum_of(bytes);
  for (std::size_t done = 0; done < bytes.size();) {
    done += checked(static_cast<int>(write(file.descriptor(), &bytes[done], bytes.size() - done)),
                    "cannot write");
  }
  file.publish(path);
}

}  // namespace

DiskCache::DiskCache(std::shared_ptr<Client> client, fs::path folder,
                     std::function<void(const std::string&)> warn, std::uintmax_t most_bytes)
    : client_(std::move(client)),
      folder_(std::move(folder)),
      warn_(std::move(warn)),
      most_bytes_(most_bytes) {}

std::string DiskCache::key_of(const std::string& stablehlo, const Placement& placement) const {
  const std::string identity = client_->compiler_identity(placement);
  // With the user in it, those who share a folder do not replace each other's entries.
  return concat(kEntryFormat, geteuid(), ' ', identity.size(), ' ', stablehlo.size(), '\n',
                identity, stablehlo);
}

fs::path DiskCache::file_of(const std::string& key) const {
  return folder_ / concat(std::hex, std::setfill('0'), std::setw(kHashDigits),
                          std::hash<std::string>{}(key), kEntryExtension);
}

std::shared_ptr<Executable> DiskCache::find(const std::string& stablehlo,
                                            const Placement& placement) {
  if (folder_.empty()) return nullptr;
  const std::string key = key_of(stablehlo, placement);
  const fs::path file = file_of(key);
  try {
    auto entry = read_entry(file);
    if (!entry || !entry->starts_with(key)) return nullptr;
    return client_->load(entry->erase(0, key.size()), placement);
  } catch (const std::exception& error) {
    if (!told_of_reading_.exchange(true)) {
      warn_(concat("the cached program ", file.string(), " is compiled again: ", error.what()));
    }
    return nullptr;
  }
}

void DiskCache::keep(const std::string& stablehlo, const Placement& placement,
                     const Executable& executable) {
  if (folder_.empty() || stopped_keeping_) return;
  const std::string key = key_of(stablehlo, placement);
  try {
    const auto saved = client_->save(executable);
    if (!saved) return;
    write_entry(file_of(key), key + *saved);
    evict();
  } catch (const std::exception& error) {
    if (!stopped_keeping_.exchange(true)) {
      warn_(concat("compiled programs cannot be kept in ", folder_.string(),
                   ", so the next run compiles them again: ", error.what()));
    }
  }
}

void DiskCache::evict() const {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  // Other processes remove entries too, so any of them may be gone.
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    if (!is_entry_name(file.path())) continue;
    const fs::file_time_type used = file.last_write_time(error);
    const std::uintmax_t bytes = error ? 0 : file.file_size(error);
    if (!error) entries.push_back({used, bytes, file.path()});
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  std::uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_) fs::remove(entry.path, error);
  }
}

}  // namespace xlaunch::detail::xla
