#pragma once

#include "lib/checkpoint/store.h"

namespace xlaunch::store {

enum class Cloud : std::uint8_t { kS3, kGoogle, kAzure };

struct BucketUrl {
  /// Throws UsageError, which repeats no part of the URL that could be a credential.
  explicit BucketUrl(const Location& location);

  Cloud cloud = Cloud::kS3;
  std::string root;    // such as s3://bucket
  std::string remote;  // the same for rclone, such as :s3:bucket
  std::string key;     // with no slash at either end
};

}  // namespace xlaunch::store
