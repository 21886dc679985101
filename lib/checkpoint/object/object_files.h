#pragma once

#include "lib/checkpoint/object/cached_object.h"

namespace xlaunch::store {

/// The half of an object store that needs no lock.
class ObjectFiles : public Store {
 public:
  ObjectFiles(std::shared_ptr<ObjectClient> client, bool caches_reads);

  [[nodiscard]] std::unique_ptr<InputFile> read(const Location& file) const override;
  [[nodiscard]] std::unique_ptr<OutputFile> write(const Location& file) override;
  void upload(const std::filesystem::path& source, const Location& file) override;

 protected:
  void forget_reads();

  std::shared_ptr<ObjectClient> client_;

 private:
  std::optional<std::uint64_t> spare_bytes_;  // if it caches reads
  mutable std::mutex cache_mutex_;
  mutable std::map<std::string, std::shared_ptr<CachedObject>> cache_;
};

}  // namespace xlaunch::store
