#include "lib/checkpoint/object/bucket_url.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "lib/base/environment.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::store {
namespace {

struct Scheme {
  std::string_view name;
  Cloud cloud;
  std::string_view backend;
};

constexpr std::array kSchemes = {Scheme{"s3", Cloud::kS3, "s3"},
                                 Scheme{"gs", Cloud::kGoogle, "gcs"},
                                 Scheme{"az", Cloud::kAzure, "azureblob"}};

bool is_bucket_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
  });
}

/// Clients and servers disagree about the others, and a local copy could not have them.
bool is_plain_key(std::string_view key) {
  for (const auto part : std::views::split(key, '/')) {
    const std::string_view name(part.begin(), part.end());
    if (name.empty() || name == "." || name == "..") return false;
  }
  return is_utf8(key) && key.find('\\') == std::string::npos &&
         std::ranges::none_of(key, is_control);
}

}  // namespace

BucketUrl::BucketUrl(const Location& location) {
  const std::string& text = location.native();
  const std::size_t colon = text.find("://");
  const auto* scheme = std::ranges::find(kSchemes, text.substr(0, colon), &Scheme::name);
  if (colon == std::string::npos || scheme == kSchemes.end()) {
    throw UsageError(concat("checkpoints cannot be kept at ", text.substr(0, colon),
                            "://; give a folder, or a URL that starts with s3://, gs:// or az://"));
  }
  const std::string rest = text.substr(colon + 3);
  const std::string bucket = rest.substr(0, rest.find('/'));
  if (bucket.find_first_of(":@") != std::string::npos || rest.find('?') != std::string::npos) {
    throw UsageError(concat("a URL for checkpoints takes no user, port or query; write ",
                            scheme->name,
                            "://BUCKET/FOLDER, and give the endpoint and keys in variables"));
  }
  if (!is_bucket_name(bucket)) {
    throw UsageError(concat(quote(text), " names no bucket; a bucket's name has only ",
                            "letters, digits, dots, hyphens and underscores"));
  }
  // Other servers than the clouds' own take shorter names.
  if (bucket.size() < 3 && !lookup(current_environment(), "AWS_ENDPOINT_URL")) {
    throw UsageError(concat(quote(text), " names no bucket, as the clouds' have three or more ",
                            "characters; for another S3 server, set AWS_ENDPOINT_URL"));
  }
  key = rest.substr(std::min(bucket.size() + 1, rest.size()));
  if (key.size() > 1 && key.ends_with('/')) key.pop_back();
  if (!is_plain_key(key)) {
    throw UsageError(concat(quote(text), " is no plain path in a bucket; write it in UTF-8, with ",
                            R"(no "//", ".", "..", backslash or control character)"));
  }
  cloud = scheme->cloud;
  root = concat(scheme->name, "://", bucket);
  remote = concat(':', scheme->backend, ':', bucket);
}

}  // namespace xlaunch::store
