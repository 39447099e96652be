// How a run describes itself: its settings, and a line of metrics for each step.
#pragma once

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <string>
#include <type_traits>
#include <utility>

#include <lathe/io/json.hpp>
#include <lathe/train/metrics.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

inline constexpr int settings_format_version = 1;

template <class Options>
void add_settings(Json& settings, const Options& options) {
  const auto to_json = []<class Value>(const Value& value) -> Json {
    if constexpr (std::is_enum_v<Value>) {
      return value_names(value).at(static_cast<std::size_t>(value));
    } else if constexpr (std::is_same_v<Value, fs::path>) {
      return value.string();
    } else if constexpr (requires { value.has_value(); }) {
      return value ? Json(*value) : Json();
    } else {
      return value;
    }
  };
  for_each_option(options, [&](std::string_view name, const auto& value, std::string_view /*help*/) {
    settings[std::string(name)] = to_json(value);
  });
}

template <class Model>
std::string describe_run(const Model& model, Index rows, const Schedule& schedule) {
  Index all = 0, trained = 0;
  for (const auto& parameter : model.network().parameters()) {
    all += parameter.shape().elements();
    if (parameter.trainable()) trained += parameter.shape().elements();
  }
  const auto millions = [](Index count) { return cat(std::fixed, std::setprecision(2), count / 1e6, 'M'); };
  return cat("training ", millions(trained), " of ", millions(all), " parameters on ",
             model.backend().description(), ": ", rows, rows == 1 ? " row, " : " rows, ",
             schedule.total_steps, schedule.total_steps == 1 ? " step" : " steps");
}

class MetricsFile {
 public:
  explicit MetricsFile(fs::path path) : path_(std::move(path)), file_(path_) { check(); }

  /// Each line is flushed, so that `tail -f` follows the run.
  void append(const StepMetrics& step) {
    Json line;
    line["step"] = step.step;
    line["epoch"] = step.epoch;
    line["loss"] = step.loss;
    line["grad_norm"] = step.grad_norm;
    line["learning_rate"] = step.learning_rate;
    line["tokens"] = step.tokens;
    line["tokens_per_second"] = step.tokens_per_second();
    line["peak_memory_bytes"] = step.peak_memory_bytes;
    if (step.evaluation) line["eval_loss"] = step.evaluation->loss;
    file_ << line.dump() << '\n' << std::flush;
    check();
  }

 private:
  void check() const {
    if (!file_) throw Error(cat(path_.string(), ": cannot write: ", std::strerror(errno)));
  }

  fs::path path_;
  std::ofstream file_;
};

}  // namespace lathe::detail
