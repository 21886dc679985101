#include "apps/track/server.h"

#include <algorithm>

#include "apps/common/process/child_process.h"
#include "lib/base/error.h"
#include "lib/base/find_program.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::track {
namespace {

json::Value parse_or_null(std::string_view text) {
  try {
    return json::parse(text);
  } catch (const json::Error&) {
    return {};
  }
}

std::string text_member(const json::Value& object, const char* key) {
  return object.contains(key) && object.at(key).is_string() ? object.at(key).get<std::string>()
                                                            : "";
}

}  // namespace

Server::Server(Environment environment)
    : environment_(std::move(environment)),
      connection_(read_connection(environment_)),
      curl_(find_program("curl").value_or("")) {
  if (curl_.empty()) throw UsageError("xlaunch track needs the program curl; install it on PATH");
}

json::Value Server::get(std::string_view endpoint, std::string_view key,
                        std::string_view value) const {
  return request(endpoint, "get\n" + curl_option("data-urlencode", concat(key, "@-")), value);
}

json::Value Server::post(std::string_view endpoint, const json::Value& body) const {
  return request(endpoint,
                 curl_option("header", "Content-Type: application/json") +
                     curl_option("header", "Expect:") + curl_option("data-binary", "@-"),
                 json::write(body));
}

json::Value Server::request(std::string_view endpoint, const std::string& options,
                            std::string_view body) const {
  // Any user can read a command line, so the secrets go through a file in memory.
  const FileDescriptor config =
      memory_file(connection_.curl_config + options +
                  curl_option("url", concat(connection_.url, "/api/2.0/mlflow/", endpoint)));
  checked(fcntl(config.get(), F_SETFD, 0), "cannot hand a file to curl");
  const CompletedProcess curl =
      run_to_completion({curl_, "--disable", "--silent", "--show-error", "--globoff", "--write-out",
                         "\\n%{http_code}", "--config", concat("/proc/self/fd/", config.get())},
                        environment_, body);
  if (!curl.succeeded) fail_in_transport(curl.errors);
  const std::string_view output = curl.output;
  const std::size_t last_line = output.rfind('\n') + 1;
  const std::int64_t status = parse_integer(output.substr(last_line)).value_or(0);
  json::Value answer = parse_or_null(output.substr(0, last_line));
  if (status != 200 || !answer.is_object()) fail_with_status(endpoint, status, answer);
  return answer;
}

void Server::fail_in_transport(std::string_view curl_errors) const {
  // Such as "curl: (7) Failed to connect", and nothing if it was killed.
  const std::size_t start = curl_errors.find("curl: (");
  std::string_view reason = curl_errors.substr(start == std::string::npos ? 0 : start);
  reason = reason.substr(0, reason.find('\n'));
  const auto says = [&](std::string_view words) { return reason.find(words) != std::string::npos; };
  const auto has_code = [&](int code) { return says(concat("curl: (", code, ')')); };
  // Names, connections, time-outs, and answers that are cut short.
  constexpr std::array kPassingCodes = {5, 6, 7, 16, 18, 28, 35, 52, 55, 56, 92};
  const bool is_refused_by_tls = says(" alert ") || says("wrong version number");
  if (curl_errors.empty() || (std::ranges::any_of(kPassingCodes, has_code) && !is_refused_by_tls))
    throw Outage(std::string(reason));
  throw Refusal(concat("cannot reach ", url(), " (", reason,
                       "); check MLFLOW_TRACKING_URI, and for https "
                       "MLFLOW_TRACKING_SERVER_CERT_PATH and MLFLOW_TRACKING_CLIENT_CERT_PATH"));
}

void Server::fail_with_status(std::string_view endpoint, std::int64_t status,
                              const json::Value& answer) const {
  const std::string what = concat("HTTP ", status, " for ", endpoint);
  // The server's own words are left out, as they may quote the credentials.
  if (status == 401 || status == 403) {
    throw Refusal(concat(url(), " refuses access (", what,
                         "); check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and "
                         "MLFLOW_TRACKING_PASSWORD",
                         status == 403 ? ", and the server's --allowed-hosts" : ""));
  }
  const std::string code = text_member(answer, "error_code");
  const std::string why = code.empty() ? "" : ": " + quote(text_member(answer, "message"));
  if (status == 408 || status == 429 || (status >= 500 && status != 501)) throw Outage(what + why);
  if (!code.empty()) throw Refusal(concat(url(), " answers ", what, why), code);
  throw Refusal(concat(url(), " does not answer as MLflow does (", what,
                       "); MLFLOW_TRACKING_URI must be the server's own address, with no page"));
}

std::string Server::find_experiment() const {
  const auto name = lookup(environment_, "MLFLOW_EXPERIMENT_NAME");
  const auto given_id = lookup(environment_, "MLFLOW_EXPERIMENT_ID");
  if (name && !is_utf8(*name)) throw UsageError("MLFLOW_EXPERIMENT_NAME must be UTF-8");
  json::Value found;
  try {
    found = name ? get("experiments/get-by-name", "experiment_name", *name)
                 : get("experiments/get", "experiment_id", given_id.value_or("0"));
  } catch (const Refusal& refusal) {
    if (refusal.code() != "RESOURCE_DOES_NOT_EXIST") throw;
    if (!name || given_id) {
      throw UsageError(concat(url(), " has no experiment ",
                              name ? quote(*name) : "with the id " + quote(given_id.value_or("0")),
                              "; set only MLFLOW_EXPERIMENT_NAME to make one"));
    }
    try {
      post("experiments/create", json::Object{{"name", *name}});
    } catch (const Refusal& second) {
      if (second.code() != "RESOURCE_ALREADY_EXISTS") throw;  // another client was faster
    }
    found = get("experiments/get-by-name", "experiment_name", *name);
  }
  const json::Value& experiment = json::member(found, "experiment");
  auto id = json::member(experiment, "experiment_id").get<std::string>();
  const std::string shown = quote(text_member(experiment, "name"));
  if (given_id && id != *given_id) {
    throw UsageError(concat("the experiment ", shown, " has the id ", quote(id),
                            ", and MLFLOW_EXPERIMENT_ID is ", quote(*given_id), "; unset that"));
  }
  if (text_member(experiment, "lifecycle_stage") == "deleted") {
    throw UsageError(concat("the experiment ", shown,
                            " is deleted; restore it, or set MLFLOW_EXPERIMENT_NAME to another"));
  }
  return id;
}

}  // namespace xlaunch::track
