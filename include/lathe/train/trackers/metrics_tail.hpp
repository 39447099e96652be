// Follows a run's metrics.jsonl, which is the trackers' queue: however far one falls behind, no step waits in
// memory.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

class MetricsTail {
 public:
  static constexpr std::size_t batch_steps = 64;

  explicit MetricsTail(const fs::path& folder) : path_(folder / "metrics.jsonl") {}

  /// The first batch of the steps in (after, last] whose lines are whole. Steps ascend, perhaps with gaps.
  std::vector<TrackedStep> read(Index after, Index last) {
    std::vector<TrackedStep> steps;
    if (after >= last) return steps;
    if (after < passed_.step) passed_ = {};
    std::ifstream file(path_, std::ios::binary);
    if (!file) throw Error(system_failure(path_, "open"));
    file.seekg(passed_.bytes);
    std::string line;
    while (steps.size() < batch_steps && std::getline(file, line) && !file.eof()) {
      const Index step = step_of(line);
      if (step > last) break;
      if (step > std::max(after, passed_.step)) add(fields_of(line), step, steps);
      passed_ = {passed_.lines + 1, std::max(step, passed_.step), passed_.bytes + std::ssize(line) + 1};
    }
    return steps;
  }

 private:
  struct Place {
    Index lines = 0, step = 0;
    std::streamoff bytes = 0;
  };

  JsonFields fields_of(const std::string& line) const {
    const std::string where = cat(path_.string(), ':', passed_.lines + 1);
    return {parse_json(line, where), where};
  }

  /// A resume passes over many lines, so one that starts as lathe's do is not parsed. A blank one is 0.
  Index step_of(const std::string& line) const {
    constexpr std::string_view start = R"({"step":)";
    if (line.find_first_not_of(" \t\r") == std::string::npos) return 0;
    Index step = 0;
    if (line.starts_with(start)) std::from_chars(line.data() + start.size(), line.data() + line.size(), step);
    return step > 0 ? step : fields_of(line).get<Index>("step");
  }

  static void add(const JsonFields& line, Index number, std::vector<TrackedStep>& steps) {
    TrackedStep step{.step = number, .time = line.get<double>("timestamp", unix_seconds())};
    for (const auto& [name, value] : line.json().items()) {
      if (!value.is_number() || name == "step" || name == "timestamp")
        continue;  // null stands for not finite
      if (name == "eval_loss_before") {
        steps.push_back(
            {.step = number - 1, .time = step.time, .numbers = {{"eval_loss", value.get<double>()}}});
      } else {
        step.numbers.emplace_back(name, value.get<double>());
      }
    }
    for (const Json& sample : line.get<std::vector<Json>>("samples", {})) {
      const JsonFields fields(sample, line.where());
      step.samples.push_back({fields.get<std::string>("prompt"), fields.get<std::string>("text")});
    }
    steps.push_back(std::move(step));
  }

  fs::path path_;
  Place passed_;
};

}  // namespace lathe::detail::tracking
