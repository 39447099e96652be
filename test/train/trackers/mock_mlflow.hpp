// An MLflow server with room for one run. It keeps every value that it is sent, even twice.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "io/mock_server.hpp"
#include "train/trackers/readers.hpp"

namespace lathe::test::trackers_test {

class MockMlflow {
 public:
  struct Run {
    std::string name{}, experiment{}, status{};
    Texts params{}, tags{};
    std::map<std::string, Series> metrics{};
  };

  const std::string& url() const { return server_.url(); }
  std::vector<Request> take_requests() { return server_.take_requests(); }

  Run run() {
    const std::lock_guard lock(mutex_);
    return run_;
  }

  int runs_made() {
    const std::lock_guard lock(mutex_);
    return runs_made_;
  }

  /// `change` gets each reply, once its request has had its effect.
  void misbehave(std::function<void(Reply&)> change) {
    const std::lock_guard lock(mutex_);
    change_ = std::move(change);
  }

 private:
  Reply serve(const Request& request) {
    const std::lock_guard lock(mutex_);
    const Json body = Json::parse(request.body, nullptr, /*allow_exceptions=*/false);
    Reply reply{.status = 404, .body = R"({"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "none"})"};
    if (body.is_object()) reply = {.body = answer(request.path, body).dump()};
    if (change_) change_(reply);
    return reply;
  }

  Json answer(const std::string& path, const Json& body) {
    if (path.ends_with("experiments/create")) return {{"experiment_id", "7"}};
    if (path.ends_with("runs/search")) {
      const std::string filter = "tags.`lathe.run_id` = '" + run_.tags["lathe.run_id"] + "'";
      return body["filter"] == filter ? Json{{"runs", Json::array({described()})}} : Json::object();
    }
    if (path.ends_with("runs/create")) {
      ++runs_made_;
      run_ = {.name = body.value("run_name", ""), .experiment = body.value("experiment_id", "")};
    }
    run_.status = body.value("status", run_.status);
    for (const Json& tag : body.value("tags", Json::array()))
      run_.tags[tag.value("key", "")] = tag.value("value", "");
    for (const Json& param : body.value("params", Json::array()))
      EXPECT_TRUE(run_.params.emplace(param.value("key", ""), param.value("value", "")).second) << param;
    const Json metrics = body.value("metrics", Json::array());
    EXPECT_LE(metrics.size(), 1000);
    for (const Json& metric : metrics)
      run_.metrics[metric.value("key", "")].emplace_back(metric["step"].get<Index>(),
                                                         metric["value"].get<double>());
    return {{"run", described()}};
  }

  Json described() const {
    Json data = Json::object();
    for (const auto& [key, value] : run_.params) data["params"].push_back({{"key", key}, {"value", value}});
    for (const auto& [key, series] : run_.metrics)
      data["metrics"].push_back({{"key", key}, {"step", series.back().first}});
    return {{"info", {{"run_id", "r1"}}}, {"data", data}};
  }

  std::mutex mutex_;
  Run run_;
  int runs_made_ = 0;
  std::function<void(Reply&)> change_;
  MockServer server_{[this](const Request& request) { return serve(request); }};
};

}  // namespace lathe::test::trackers_test
