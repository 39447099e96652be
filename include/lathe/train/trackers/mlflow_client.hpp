// Calls the REST interface of the MLflow server that the environment names. No message holds a credential.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/io/detail/http.hpp>
#include <lathe/io/detail/hub_settings.hpp>
#include <lathe/io/json.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

struct MlflowSettings {
  std::string uri{};  ///< may hold a password, so messages show its origin
  std::string experiment_name{}, experiment_id{};
  std::string token{}, user{}, password{};
  std::string ca_file{}, ca_folder{};
  std::chrono::seconds timeout{30};

  static MlflowSettings from_environment() {
    MlflowSettings settings;
    settings.uri = trim_blanks(environment_text({"MLFLOW_TRACKING_URI"}));
    settings.experiment_name = valid_utf8(environment_text({"MLFLOW_EXPERIMENT_NAME"}));
    settings.experiment_id = environment_text({"MLFLOW_EXPERIMENT_ID"});
    settings.token = trim_blanks(environment_text({"MLFLOW_TRACKING_TOKEN"}));
    settings.user = environment_text({"MLFLOW_TRACKING_USERNAME"});
    settings.password = environment_text({"MLFLOW_TRACKING_PASSWORD"});
    settings.ca_file = environment_text(
        {"MLFLOW_TRACKING_SERVER_CERT_PATH", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
    settings.ca_folder = environment_text({"SSL_CERT_DIR"});
    settings.timeout = environment_timeout("MLFLOW_HTTP_REQUEST_TIMEOUT", settings.timeout);
    while (settings.uri.ends_with('/')) settings.uri.pop_back();
    settings.check();
    return settings;
  }

 private:
  void check() const {
    constexpr std::string_view example = "the address of a server, such as http://localhost:5000";
    if (uri.empty()) throw InputError(cat("report_to mlflow needs MLFLOW_TRACKING_URI to be ", example));
    if (origin_of(uri).empty() || uri.find_first_of("?#") != std::string::npos) {
      throw InputError(cat("MLFLOW_TRACKING_URI must be ", example,
                           "; to log to a folder or a database, put `mlflow server` in front of it"));
    }
    if (!experiment_name.empty() && !experiment_id.empty())
      throw InputError("MLFLOW_EXPERIMENT_NAME and MLFLOW_EXPERIMENT_ID are both set; unset one");
    if (std::ranges::any_of(token, [](unsigned char letter) { return letter <= ' ' || letter > '~'; }))
      throw InputError("MLFLOW_TRACKING_TOKEN must be one word of ASCII");
    if (user.empty() != password.empty())
      throw InputError(
          "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD go together, but only one is set");
  }
};

/// The server's "RESOURCE_DOES_NOT_EXIST".
class MlflowAbsence : public Error {
 public:
  using Error::Error;
};

/// It follows no redirect, so credentials go nowhere else.
class MlflowClient {
 public:
  explicit MlflowClient(MlflowSettings settings)
      : settings_(std::move(settings)), http_(settings_.ca_file, settings_.ca_folder) {}

  const MlflowSettings& settings() const { return settings_; }

  /// The server's address, with its path and without a user or a password.
  std::string address() const {
    const std::size_t path = settings_.uri.find('/', settings_.uri.find("//") + 2);
    return origin_of(settings_.uri) + (path == std::string::npos ? "" : settings_.uri.substr(path));
  }

  JsonFields get(const std::string& call) { return send(call, std::nullopt); }
  JsonFields post(const std::string& call, const Json& body) { return send(call, dumped(body)); }

  void cancel() noexcept { cancelled_ = true; }

 private:
  JsonFields send(const std::string& call, std::optional<std::string> body) {
    constexpr std::size_t longest_answer = 1 << 24;
    if (cancelled_) throw Error("cancelled");
    const std::string where = cat(address(), ": ", call.substr(0, call.find('?')));
    std::string answer;
    HttpRequest request{.url = cat(settings_.uri, "/api/2.0/mlflow/", call),
                        .headers = {"Content-Type: application/json", "Expect:"},
                        .timeout = settings_.timeout,
                        .body = std::move(body),
                        .user = settings_.user,
                        .password = settings_.password,
                        .cancelled = &cancelled_};
    request.receive = [&](const HttpResponse& /*response*/, std::string_view bytes) {
      if (answer.append(bytes).size() > longest_answer) throw Error(where + ": the answer is too long");
    };
    // As in MLflow's own client, a user and a password win over a token.
    if (settings_.user.empty() && !settings_.token.empty())
      request.headers.push_back("Authorization: Bearer " + settings_.token);

    const HttpResponse response = http_.send(request);
    if (response.failure != CURLE_OK) throw Error(cat(where, ": ", curl_easy_strerror(response.failure)));
    if (!response.is_success()) fail(where, response);
    if (!trim_blanks(answer).starts_with('{')) throw Error(where + ": the answer is not an MLflow server's");
    return {parse_json(answer, where), where};
  }

  [[noreturn]] static void fail(const std::string& where, const HttpResponse& response) {
    const std::string status = cat(where, ": HTTP ", response.status);
    if (response.status == 401 || response.status == 403) {  // whose body may quote the credential
      throw Error(status +
                  ": the server refuses the credentials or the host's name; set MLFLOW_TRACKING_TOKEN, "
                  "or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD");
    }
    if (!response.redirect.empty())
      throw Error(cat(status, ": it redirects to ", origin_of(response.redirect)));
    const Json error = Json::parse(response.error_body, nullptr, /*allow_exceptions=*/false);
    if (!error.contains("error_code") || !error.contains("message") || !error["message"].is_string())
      throw Error(status);
    const std::string message = cat(status, ": ", shortened(dumped(error["message"]), 300));
    if (error["error_code"] == "RESOURCE_DOES_NOT_EXIST") throw MlflowAbsence(message);
    throw Error(message);
  }

  MlflowSettings settings_;
  HttpClient http_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace lathe::detail::tracking
