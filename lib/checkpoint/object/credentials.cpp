#include "lib/checkpoint/object/credentials.h"

#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

using Words = std::initializer_list<std::string_view>;

std::string first_set(const Environment& given, Words names) {
  for (const std::string_view name : names) {
    if (auto value = lookup(given, name)) return *value;
  }
  return "";
}

bool starts_with_any(std::string_view name, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

Environment s3_settings(const Environment& given) {
  const std::string endpoint =
      first_set(given, {"RCLONE_S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  return {{"RCLONE_S3_ENV_AUTH", "true"},
          {"RCLONE_S3_PROVIDER", endpoint.empty() ? "AWS" : "Other"},
          {"RCLONE_S3_ENDPOINT", endpoint},
          {"RCLONE_S3_REGION", first_set(given, {"AWS_REGION", "AWS_DEFAULT_REGION"})},
          {"RCLONE_CA_CERT", first_set(given, {"AWS_CA_BUNDLE"})},
          {"RCLONE_S3_NO_CHECK_BUCKET", "true"},
          {"RCLONE_S3_NO_HEAD", "true"},
          {"RCLONE_S3_DISABLE_CHECKSUM", "true"},
          {"RCLONE_S3_UPLOAD_CUTOFF", "32Mi"},
          {"RCLONE_S3_CHUNK_SIZE", "16Mi"}};
}

Environment google_settings(const Environment& given) {
  Environment settings = {{"RCLONE_GCS_ENV_AUTH", "true"},
                          {"RCLONE_GCS_NO_CHECK_BUCKET", "true"},
                          {"RCLONE_GCS_BUCKET_POLICY_ONLY", "true"}};
  if (const auto host = lookup(given, "STORAGE_EMULATOR_HOST")) {
    settings["RCLONE_GCS_ENDPOINT"] = concat(is_url(*host) ? "" : "http://", *host, "/storage/v1/");
    settings["RCLONE_GCS_ANONYMOUS"] = "true";
  }
  return settings;
}

Environment azure_settings(const Environment& given) {
  Environment settings = {{"RCLONE_AZUREBLOB_NO_CHECK_CONTAINER", "true"},
                          {"RCLONE_AZUREBLOB_DISABLE_CHECKSUM", "true"},
                          {"RCLONE_AZUREBLOB_CHUNK_SIZE", "16Mi"},
                          {"RCLONE_AZUREBLOB_UPLOAD_CONCURRENCY", "4"}};
  const std::string account =
      first_set(given, {"AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"});
  const std::string key = first_set(given, {"AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"});
  if (const auto connection = lookup(given, "AZURE_STORAGE_CONNECTION_STRING")) {
    settings["RCLONE_AZUREBLOB_CONNECTION_STRING"] = *connection;
  } else if (account.empty()) {
    throw UsageError(concat("az:// needs a storage account; ", credentials_advice(Cloud::kAzure)));
  } else if (const auto token = lookup(given, "AZURE_STORAGE_SAS_TOKEN"); token && key.empty()) {
    settings["RCLONE_AZUREBLOB_SAS_URL"] = concat("https://", account, ".blob.core.windows.net/",
                                                  token->starts_with('?') ? "" : "?", *token);
  } else {
    settings["RCLONE_AZUREBLOB_ACCOUNT"] = account;
    settings["RCLONE_AZUREBLOB_KEY"] = key;
    settings["RCLONE_AZUREBLOB_ENV_AUTH"] = key.empty() ? "true" : "false";
  }
  return settings;
}

bool is_secret(std::string_view name, std::string_view value) {
  if (!starts_with_any(name, {"AWS_", "AZURE_", "GOOGLE_", "RCLONE_"}) || name.ends_with("_FILE"))
    return false;
  const Words kinds = {"KEY", "SECRET", "TOKEN", "PASSWORD", "SAS", "CONNECTION_STRING"};
  return value.find_first_of("@?") != std::string::npos ||
         std::ranges::any_of(kinds,
                             [&](auto kind) { return name.find(kind) != std::string_view::npos; });
}

std::string only_hosts_of_urls(std::string text) {
  for (std::size_t at = text.find("://"); at != std::string::npos; at = text.find("://", at)) {
    at += 3;
    const std::string url = text.substr(at, text.find_first_of(" \"`", at) - at);
    const std::string host = url.substr(url.substr(0, url.find('?')).rfind('@') + 1);
    text.replace(at, url.size(), host.substr(0, host.find_first_of("/?")));
  }
  return text;
}

}  // namespace

Environment rclone_environment(Cloud cloud, const Environment& given) {
  Environment environment = given;
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    // The last two would make a file or a folder seem to be missing.
    return name.starts_with("RCLONE_") &&
           (!starts_with_any(name, {"RCLONE_S3_", "RCLONE_GCS_", "RCLONE_AZUREBLOB_",
                                    "RCLONE_BWLIMIT", "RCLONE_CA_CERT"}) ||
            name.ends_with("_NO_HEAD_OBJECT") || name.ends_with("_DIRECTORY_MARKERS"));
  });
  environment.erase("LISTEN_FDS");  // rclone would listen on systemd's sockets, and not on ours
  Environment settings;
  if (cloud == Cloud::kS3) settings = s3_settings(given);
  if (cloud == Cloud::kGoogle) settings = google_settings(given);
  if (cloud == Cloud::kAzure) settings = azure_settings(given);
  std::erase_if(settings, [](const auto& setting) { return setting.second.empty(); });
  settings["GOMAXPROCS"] = "1";  // each of its threads would take a share of a busy core
  environment.merge(settings);
  return environment;
}

std::string_view credentials_advice(Cloud cloud) {
  if (cloud == Cloud::kS3) {
    return "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE), AWS_REGION and "
           "AWS_ENDPOINT_URL";
  }
  if (cloud == Cloud::kGoogle)
    return "check GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
  return "check AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY, "
         "AZURE_STORAGE_SAS_TOKEN or `az login`";
}

std::string without_secrets(std::string message, const Environment& environment) {
  constexpr std::string_view kHidden = "***";
  constexpr std::size_t kLongest = 500;
  for (const auto& [name, value] : environment) {
    if (value.size() <= kHidden.size() || !is_secret(name, value)) continue;
    for (auto at = message.find(value); at != std::string::npos;
         at = message.find(value, at + kHidden.size())) {
      message.replace(at, value.size(), kHidden);
    }
  }
  // After these words, AWS's client repeats what a profile's credential_process printed.
  message.resize(std::min(message.size(), message.find(" of process output")));
  std::ranges::replace_if(message, is_control, ' ');
  message = only_hosts_of_urls(message);
  const auto is_repeat = [](char a, char b) { return a == b && (a == ' ' || a == '-'); };
  message.erase(std::ranges::unique(message, is_repeat).begin(), message.end());
  return std::string(trim(message).substr(0, kLongest));
}

}  // namespace xlaunch::store
