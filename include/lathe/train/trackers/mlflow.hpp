// Sends a run to an MLflow server.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <lathe/train/trackers/mlflow_client.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

/// MLflow can neither change nor remove a value. So `open` finds the run by a tag and asks how far it has
/// got, which settles both a resume and a request whose answer was lost.
class MlflowSink : public Sink {
 public:
  explicit MlflowSink(MlflowSettings settings) : client_(std::move(settings)) {}

  Opened open(const TrackedRun& run) override {
    const std::string experiment = experiment_id();
    const JsonFields found = find_or_create(run, experiment);
    const JsonFields data(found.get<Json>("data", Json::object()), found.where());
    run_id_ = found.object("info").get<std::string>("run_id");
    client_.post("runs/update", {{"run_id", run_id_}, {"status", "RUNNING"}});
    log_settings(run.settings, data.get<std::vector<Json>>("params", {}));

    Opened opened{.advice = cat("view the run at ", client_.address(), "/#/experiments/",
                                url_encoded(experiment), "/runs/", url_encoded(run_id_))};
    for (const Json& latest : data.get<std::vector<Json>>("metrics", {})) {
      if (latest.value("key", "") != "learning_rate")
        continue;  // every step has one; others may log here too
      // Protocol Buffers' JSON may spell a 64-bit integer as a string.
      opened.last_step =
          std::max<Index>(opened.last_step, std::stoll(plain_text(latest.value("step", Json(0)))));
    }
    return opened;
  }

  void write(const std::vector<TrackedStep>& steps) override {
    Texts replies;  // the latest
    for (const TrackedStep& step : steps) {
      for (std::size_t i = 0; i < step.samples.size(); ++i) {
        replies[sample_name(i) + "/prompt"] = step.samples[i].prompt;
        replies[sample_name(i) + "/text"] = step.samples[i].text;
      }
    }
    log_texts("tags", replies);

    // A step is never split between requests, so the server has all of it or none.
    constexpr std::size_t most_metrics = 1000;
    Json metrics = Json::array();
    for (const TrackedStep& step : steps) {
      if (metrics.size() + step.numbers.size() > most_metrics) log_batch("metrics", metrics);
      for (const auto& [name, number] : step.numbers) {
        metrics.push_back(
            {{"key", name}, {"value", number}, {"timestamp", milliseconds(step.time)}, {"step", step.step}});
      }
    }
    log_batch("metrics", metrics);
  }

  void close(Ending ending) override {
    const char* status = ending == Ending::failed        ? "FAILED"
                         : ending == Ending::interrupted ? "KILLED"
                                                         : "FINISHED";
    client_.post("runs/update",
                 {{"run_id", run_id_}, {"status", status}, {"end_time", milliseconds(unix_seconds())}});
  }

  void cancel() noexcept override { client_.cancel(); }

 private:
  using Texts = std::map<std::string, std::string>;
  static constexpr const char* id_tag = "lathe.run_id";
  static constexpr std::size_t longest_text = 5000;

  static std::int64_t milliseconds(double seconds) { return std::llround(seconds * 1000); }

  std::string experiment_id() {
    const MlflowSettings& settings = client_.settings();
    if (settings.experiment_name.empty())
      return settings.experiment_id.empty() ? "0" : settings.experiment_id;
    try {
      return client_.get("experiments/get-by-name?experiment_name=" + url_encoded(settings.experiment_name))
          .object("experiment")
          .get<std::string>("experiment_id");
    } catch (const MlflowAbsence&) {
      return client_.post("experiments/create", {{"name", settings.experiment_name}})
          .get<std::string>("experiment_id");
    }
  }

  JsonFields find_or_create(const TrackedRun& run, const std::string& experiment) {
    const JsonFields search =
        client_.post("runs/search", {{"experiment_ids", Json::array({experiment})},
                                     {"filter", cat("tags.`", id_tag, "` = '", run.id, "'")},
                                     {"max_results", 1}});
    const auto runs = search.get<std::vector<Json>>("runs", {});
    if (!runs.empty()) return {runs.front(), search.where()};
    const Json tag{{"key", id_tag}, {"value", run.id}};
    return client_
        .post("runs/create", {{"experiment_id", experiment},
                              {"run_name", shortened(run.name, 250)},
                              {"start_time", milliseconds(run.started)},
                              {"tags", Json::array({tag})}})
        .object("run");
  }

  /// A parameter cannot change, so a setting that a resume has changed becomes a tag.
  void log_settings(const Json& settings, const std::vector<Json>& parameters) {
    Texts known, added, changed;
    for (const Json& parameter : parameters) known[parameter.value("key", "")] = parameter.value("value", "");
    for (const auto& [name, setting] : settings.items()) {
      const std::string text = shortened(plain_text(setting), longest_text);
      if (!known.contains(name)) {
        added[name] = text;
      } else if (known[name] != text) {
        changed["resumed/" + name] = text;
      }
    }
    log_texts("params", added);
    log_texts("tags", changed);
  }

  void log_texts(const char* kind, const Texts& texts) {
    constexpr std::size_t most_texts =
        30;  // which stay under a request's 1 MB, even if JSON escapes every byte
    Json batch = Json::array();
    for (const auto& [key, text] : texts) {
      if (batch.size() == most_texts) log_batch(kind, batch);
      batch.push_back({{"key", key}, {"value", shortened(text, longest_text)}});
    }
    log_batch(kind, batch);
  }

  /// Leaves `items` empty.
  void log_batch(const char* kind, Json& items) {
    if (items.empty()) return;
    client_.post("runs/log-batch", {{"run_id", run_id_}, {kind, std::exchange(items, Json::array())}});
  }

  MlflowClient client_;
  std::string run_id_;
};

}  // namespace lathe::detail::tracking
