#include "apps/track/connection.h"

#include <algorithm>
#include <filesystem>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::track {
namespace {

/// Its value is never shown, as it may be a secret.
std::optional<std::string> one_line(const Environment& environment, std::string_view name) {
  auto value = lookup(environment, name);
  if (value && std::ranges::any_of(*value, is_control))
    throw UsageError(concat(name, " holds a line break or another control character; remove it"));
  return value;
}

bool is_switched_on(const Environment& environment, std::string_view name) {
  const std::string value = to_lower(lookup(environment, name).value_or("false"));
  if (value == "true" || value == "1") return true;
  if (value == "false" || value == "0") return false;
  throw UsageError(concat(name, " must be true, false, 1 or 0, not ", quote(value)));
}

void refuse_unsupported(const Environment& environment) {
  const auto refuse = [](std::string_view name) {
    throw UsageError(concat("xlaunch track does not support ", name, "; unset it"));
  };
  for (const char* name : {"MLFLOW_RUN_ID", "MLFLOW_TRACKING_AUTH", "MLFLOW_WORKSPACE"}) {
    if (lookup(environment, name)) refuse(name);
  }
  if (is_switched_on(environment, "MLFLOW_TRACKING_AWS_SIGV4")) refuse("MLFLOW_TRACKING_AWS_SIGV4");
}

Connection read_address(const Environment& environment) {
  std::string url = one_line(environment, "MLFLOW_TRACKING_URI").value_or("");
  if (url.empty())
    throw UsageError("set MLFLOW_TRACKING_URI to an MLflow server, such as http://localhost:5000");
  const std::string scheme = to_lower(url.substr(0, url.find(':')));
  if ((scheme != "http" && scheme != "https") || url.find("://") != scheme.size()) {
    throw UsageError(concat("MLFLOW_TRACKING_URI must start with http:// or https://, not ",
                            quote(scheme),
                            "; `mlflow server --backend-store-uri URI` serves a folder or a "
                            "database"));
  }
  while (url.size() > scheme.size() + 3 && url.ends_with('/')) url.pop_back();
  const std::string rest = url.substr(scheme.size() + 3);
  const std::size_t host = rest.rfind('@') + 1;  // 0 when there is no user
  if (rest.find_first_of("?# ") != std::string::npos || rest.find('/') < host ||
      host == rest.size()) {
    throw UsageError(
        "MLFLOW_TRACKING_URI must be http[s]://HOST[:PORT][/PATH]; give a password in "
        "MLFLOW_TRACKING_PASSWORD");
  }
  return {url, concat(scheme, "://", rest.substr(host))};
}

/// As in MLflow's client, a user and a password win over a token.
std::string credential_options(const Environment& environment) {
  const auto user = one_line(environment, "MLFLOW_TRACKING_USERNAME");
  const auto password = one_line(environment, "MLFLOW_TRACKING_PASSWORD");
  const auto token = one_line(environment, "MLFLOW_TRACKING_TOKEN");
  if (user.has_value() != password.has_value())
    throw UsageError("set both MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or neither");
  if (user && password) return curl_option("user", concat(*user, ':', *password));
  return token ? curl_option("header", "Authorization: Bearer " + *token) : "";
}

std::optional<std::string> existing_path(const Environment& environment, std::string_view name) {
  auto path = one_line(environment, name);
  if (std::error_code error; path && !std::filesystem::exists(*path, error))
    throw UsageError(concat(name, " names ", quote(*path), ", which does not exist"));
  return path;
}

std::string with_backslashes(std::string_view text, char special) {
  std::string escaped;
  for (const char c : text) {
    if (c == special || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string tls_options(const Environment& environment) {
  std::string options;
  const auto authority = existing_path(environment, "MLFLOW_TRACKING_SERVER_CERT_PATH");
  if (is_switched_on(environment, "MLFLOW_TRACKING_INSECURE_TLS")) {
    if (authority) {
      throw UsageError(
          "set MLFLOW_TRACKING_INSECURE_TLS or MLFLOW_TRACKING_SERVER_CERT_PATH, but not both");
    }
    options = "insecure\n";
  } else if (authority) {
    options =
        curl_option(std::filesystem::is_directory(*authority) ? "capath" : "cacert", *authority);
  }
  // curl would take what follows a bare colon for the certificate's password.
  if (const auto own = existing_path(environment, "MLFLOW_TRACKING_CLIENT_CERT_PATH"))
    options += curl_option("cert", with_backslashes(*own, ':'));
  return options;
}

std::string timeout_option(const Environment& environment) {
  const std::string text = lookup(environment, "MLFLOW_HTTP_REQUEST_TIMEOUT").value_or("120");
  const std::int64_t seconds = parse_integer(text).value_or(0);
  if (seconds < 1 || seconds > 86400) {
    throw UsageError(
        concat("MLFLOW_HTTP_REQUEST_TIMEOUT must be from 1 to 86400 seconds, not ", quote(text)));
  }
  return curl_option("max-time", concat(seconds));
}

}  // namespace

std::string curl_option(std::string_view name, std::string_view value) {
  return concat(name, " = \"", with_backslashes(value, '"'), "\"\n");
}

Connection read_connection(const Environment& environment) {
  Connection connection = read_address(environment);
  refuse_unsupported(environment);
  connection.curl_config =
      credential_options(environment) + tls_options(environment) + timeout_option(environment);
  return connection;
}

}  // namespace xlaunch::track
