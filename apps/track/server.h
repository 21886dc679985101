#pragma once

#include <filesystem>

#include "apps/track/connection.h"
#include "lib/base/json.h"

namespace xlaunch::track {

/// It may pass. The request may or may not have taken effect.
class Outage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Asking again would not help.
class Refusal : public std::runtime_error {
 public:
  explicit Refusal(const std::string& message, std::string code = "")
      : std::runtime_error(message), code_(std::make_shared<std::string>(std::move(code))) {}
  /// MLflow's name for it, such as RESOURCE_DOES_NOT_EXIST.
  [[nodiscard]] const std::string& code() const { return *code_; }

 private:
  std::shared_ptr<const std::string> code_;  // an exception's copy must not throw
};

/// MLflow's REST API, through the program curl, as xlaunch links no TLS. Calls throw Outage or
/// Refusal. An endpoint is what follows /api/2.0/mlflow/.
class Server {
 public:
  /// Throws UsageError for MLflow's variables, and if there is no curl.
  explicit Server(Environment environment);

  [[nodiscard]] json::Value get(std::string_view endpoint, std::string_view key,
                                std::string_view value) const;
  // NOLINTNEXTLINE(modernize-use-nodiscard): most answers are empty
  json::Value post(std::string_view endpoint, const json::Value& body) const;

  /// Without any password.
  [[nodiscard]] const std::string& url() const { return connection_.shown_url; }

  /// The id of the experiment that the variables name. One that is missing is made.
  [[nodiscard]] std::string find_experiment() const;

 private:
  [[nodiscard]] json::Value request(std::string_view endpoint, const std::string& options,
                                    std::string_view body) const;
  [[noreturn]] void fail_in_transport(std::string_view curl_errors) const;
  [[noreturn]] void fail_with_status(std::string_view endpoint, std::int64_t status,
                                     const json::Value& answer) const;

  Environment environment_;
  Connection connection_;
  std::filesystem::path curl_;
};

}  // namespace xlaunch::track
