#pragma once

#include <atomic>

#include "lib/base/json.h"
#include "lib/checkpoint/object/bucket_url.h"
#include "lib/checkpoint/object/rclone_request.h"

namespace xlaunch::store {

/// The objects of one cloud, through rclone. Thread-safe. A store that refuses, or that makes no
/// progress for the timeout, is a std::system_error; a missing bucket is a UsageError.
class ObjectClient {
 public:
  struct Object {
    std::uint64_t bytes = 0;
    std::string version;
  };
  /// As in StallTimer. Such a call also gives up soon.
  using Optional = std::optional<std::stop_token>;

  ObjectClient(BucketUrl url, StallTimer::Duration timeout);

  std::vector<Store::Child> list(const Location& folder);
  std::optional<Object> stat(const Location& file);
  /// Fills `out`. False if the file is missing or ends too soon.
  bool read(const Location& file, std::uint64_t offset, std::span<char> out);
  std::optional<std::string> read_text(const Location& file);

  void upload(const std::filesystem::path& source, const Location& file,
              const Optional& optional = {});
  void write_text(const Location& file, std::string_view text, const Optional& optional = {});
  void remove(const Location& file, const Optional& optional = {});
  void remove_folder(const Location& folder);
  /// Drops the parts of unfinished uploads whose URLs start so. Only S3 keeps those for ever.
  void abort_uploads(const Location& prefix);

  /// A new name in a Spool.
  std::filesystem::path temporary_file();

 private:
  StallTimer timer_for(std::string doing, const Optional& optional = {});
  [[noreturn]] void refuse(const StallTimer& timer, const std::string& error) const;
  void require_s3_credentials(StallTimer& timer);
  /// Nothing if what it names is missing. Asks again for what is left if rclone ended or broke off.
  std::optional<RcloneReply> ask(RcloneServer& server, RcloneRequest request, StallTimer& timer,
                                 std::uint64_t offset = 0);
  std::optional<json::Value> call(const char* method, const json::Value& parameters,
                                  StallTimer timer);

  BucketUrl url_;
  StallTimer::Duration timeout_;
  Environment environment_;
  RcloneServer server_;
  RcloneServer bulk_server_;  // for large uploads, which must leave the cores to training
  Spool spool_;
  std::atomic<bool> has_asked_ = false;
  std::atomic<std::uint64_t> serial_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> is_away_until_{};
};

}  // namespace xlaunch::store
