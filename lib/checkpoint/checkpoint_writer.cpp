#include "lib/checkpoint/checkpoint_writer.h"

#include <algorithm>
#include <iostream>
#include <random>
#include <tuple>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kSavingPrefix = ".xlaunch-saving-";
constexpr std::string_view kDeletingPrefix = ".xlaunch-deleting-";

std::string with_serial(const std::string& name, std::int64_t serial) {
  return serial == 1 ? name : name + '-' + std::to_string(serial);
}

std::string name_of(std::int64_t step, std::int64_t serial) {
  constexpr std::size_t kDigits = 9;
  std::string digits = std::to_string(step);
  digits.insert(0, kDigits - std::min(kDigits, digits.size()), '0');
  return with_serial(std::string(kStepPrefix) + digits, serial);
}

/// Only for a name that we would have given: "step-5" is the user's.
std::optional<Entry> parse_entry(const fs::path& path) {
  constexpr std::int64_t kMaxSerial = std::int64_t{1} << 62;
  const std::string name = path.filename();
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  const auto parts = split(name.substr(kStepPrefix.size()), '-');
  if (parts.empty()) return std::nullopt;
  const std::int64_t step = parse_integer(parts[0]).value_or(-1);
  const std::int64_t serial = parts.size() > 1 ? parse_integer(parts[1]).value_or(0) : 1;
  if (step < 0 || serial < 1 || serial > kMaxSerial || name != name_of(step, serial)) {
    return std::nullopt;
  }
  return Entry{path, step, serial};
}

/// Newest first.
std::vector<Entry> list_entries(const fs::path& folder) {
  std::vector<Entry> entries;
  if (!fs::exists(folder)) return entries;
  for (const fs::directory_entry& item : fs::directory_iterator(folder)) {
    const auto entry = parse_entry(item.path());
    if (entry && item.is_directory()) entries.push_back(*entry);
  }
  std::ranges::sort(entries, std::greater(),
                    [](const Entry& entry) { return std::tie(entry.step, entry.serial); });
  return entries;
}

fs::path unused_path(const fs::path& folder, const std::string& name, std::int64_t serial = 1) {
  while (fs::exists(fs::symlink_status(folder / with_serial(name, serial)))) ++serial;
  return folder / with_serial(name, serial);
}

bool has_prefix(const fs::path& path, std::string_view prefix) {
  return path.filename().string().starts_with(prefix);
}

/// Failing is no reason to stop training: NFS refuses for as long as a reader has a file open.
void clear_away(const fs::path& folder, std::string_view prefix) {
  const std::vector<fs::path> paths(fs::directory_iterator{folder}, fs::directory_iterator{});
  for (const fs::path& path : paths) {
    if (!has_prefix(path, prefix)) continue;
    std::error_code error;
    fs::remove_all(path, error);
    if (error) {
      std::cerr << concat("xlaunch: cannot remove the leftover ", path.string(), ": ",
                          error.message(), '\n');
    }
  }
}

void write_manifest(const fs::path& staged, const Manifest& manifest) {
  const std::string text = manifest.to_text();
  AtomicFile file(staged / kManifestName);
  file.write(text.data(), text.size());
  file.commit();
}

}  // namespace

std::vector<Listed> list_checkpoints(const fs::path& folder) {
  std::vector<Listed> listed;
  for (const Entry& entry : list_entries(folder)) listed.push_back({entry.path, entry.step});
  return listed;
}

std::optional<Listed> best_checkpoint(const fs::path& folder, bool higher_is_better) {
  std::vector<Entry> entries;
  for (Entry& entry : list_entries(folder)) {
    if (!entries.empty() && entries.back().step == entry.step) continue;  // superseded
    try {
      entry.metric = Checkpoint(entry.path).manifest().metric;
    } catch (const DamagedError&) {
      continue;
    }
    entries.push_back(std::move(entry));
  }
  entries = best_first(std::move(entries), higher_is_better);
  if (entries.empty()) return std::nullopt;
  return Listed{entries.front().path, entries.front().step};
}

CheckpointWriter::CheckpointWriter(fs::path folder) : folder_(std::move(folder)), lock_(folder_) {
  clear_away(folder_, kSavingPrefix);
  clear_away(folder_, kDeletingPrefix);
}

fs::path CheckpointWriter::begin(std::int64_t step) {
  // Random, so that a straggler of a killed job cannot write into its successor's save.
  fs::path staged = unused_path(folder_, concat(kSavingPrefix, name_of(step, 1), '-',
                                                std::to_string(std::random_device()())));
  fs::create_directory(staged);
  return staged;
}

fs::path CheckpointWriter::commit(const fs::path& staged, Manifest manifest,
                                  const Retention& retention) {
  if (retention.keep_last < 1 || retention.keep_best < 0) {
    throw UsageError(concat("keep_last must be at least 1 and keep_best at least 0, not ",
                            retention.keep_last, " and ", retention.keep_best));
  }
  std::vector<Entry> entries = list_entries(folder_);
  const auto earlier =
      std::ranges::equal_range(entries, manifest.step, std::greater(), &Entry::step);
  const std::int64_t serial = earlier.empty() ? 1 : earlier.front().serial + 1;
  for (const Entry& entry : earlier) {
    cache_.forget_if_changed(entry.path);
    const auto whole = cache_.look_up(entry.path);
    if (whole && !manifest.metric) manifest.metric = whole->metric;
    if (whole) break;
  }
  write_manifest(staged, manifest);
  Checkpoint(staged).verify_sizes();  // What cannot be read back must not push anything out.

  fs::path published = unused_path(folder_, name_of(manifest.step, 1), serial);
  fs::rename(staged, published);
  sync_folder(folder_);

  cache_.forget(published);  // someone may have deleted one of that name
  entries.insert(earlier.begin(), {published, manifest.step, serial});
  std::vector<Entry> old = find_expired(entries, retention, cache_);
  // The new one stays even if the run has gone back to an earlier step.
  std::erase_if(old, [&](const Entry& entry) {
    return entry.path == published.native() || fs::is_symlink(entry.path);
  });
  remove(old);
  return published;
}

void CheckpointWriter::remove(const std::vector<Entry>& old) {
  for (const Entry& entry : old) {
    const fs::path path = entry.path;
    cache_.forget(path);
    fs::rename(path, unused_path(folder_, concat(kDeletingPrefix, path.filename().string())));
  }
  if (!old.empty()) sync_folder(folder_);  // or a power cut could bring back a name without files
  clear_away(folder_, kDeletingPrefix);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): only the lock's holder may
void CheckpointWriter::abandon(const fs::path& staged) {
  std::error_code ignored;  // The next writer clears away what is left.
  if (has_prefix(staged, kSavingPrefix)) fs::remove_all(staged, ignored);
}

fs::path CheckpointWriter::set_aside(const fs::path& damaged) {
  fs::path aside = unused_path(folder_, "damaged-" + damaged.filename().string());
  fs::rename(damaged, aside);
  sync_folder(folder_);
  return aside;
}

}  // namespace xlaunch::store
