#pragma once

#include <map>

#include "lib/checkpoint/object/object_client.h"

namespace xlaunch::store {

/// An object, with the ranges that have been read kept in a sparse local file. Thread-safe.
class CachedObject {
 public:
  /// It keeps nothing that would leave less than `spare_bytes` free on the disk.
  CachedObject(std::shared_ptr<ObjectClient> client, Location file, std::uint64_t bytes,
               std::uint64_t spare_bytes);
  CachedObject(const CachedObject&) = delete;
  CachedObject& operator=(const CachedObject&) = delete;
  ~CachedObject();

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// As ObjectClient::read, for a range inside the object.
  bool read(std::uint64_t offset, std::span<char> out);

 private:
  /// These two fill the start of `out`, and return how many bytes that is.
  std::uint64_t read_kept(std::uint64_t offset, std::span<char> out);
  std::uint64_t fetch(std::uint64_t offset, std::span<char> out);
  /// Of the kept range that ends there, or `end` itself.
  [[nodiscard]] std::uint64_t start_of_run_to(std::uint64_t end) const;
  void keep(std::uint64_t offset, std::span<const char> data);

  std::shared_ptr<ObjectClient> client_;
  Location file_;
  std::uint64_t bytes_;
  std::uint64_t spare_bytes_;
  std::filesystem::path copy_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> ends_;  // of the kept ranges, by their starts
};

}  // namespace xlaunch::store
