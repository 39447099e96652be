// Follows a run's metrics.jsonl, which is the trackers' queue: however far one falls behind, no step waits in
// memory.
#pragma once

#include <cstddef>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

class MetricsTail {
 public:
  static constexpr std::size_t batch_steps = 64;

  explicit MetricsTail(const fs::path& folder) : path_(folder / "metrics.jsonl") {}

  /// The first batch of the steps in (after, last] whose lines are whole. Line N is step N.
  std::vector<TrackedStep> read(Index after, Index last) {
    std::vector<TrackedStep> steps;
    if (after >= last) return steps;
    if (after < lines_) {
      lines_ = 0;
      offset_ = 0;
    }
    std::ifstream file(path_, std::ios::binary);
    if (!file) throw Error(system_failure(path_, "open"));
    file.seekg(offset_);
    std::string line;
    while (lines_ < last && steps.size() < batch_steps && std::getline(file, line) && !file.eof()) {
      if (lines_ >= after) add(line, lines_ + 1, steps);
      ++lines_;
      offset_ += std::ssize(line) + 1;
    }
    return steps;
  }

 private:
  void add(const std::string& text, Index number, std::vector<TrackedStep>& steps) const {
    const std::string where = cat(path_.string(), ':', number);
    const JsonFields line(parse_json(text, where), where);
    if (line.get<Index>("step") != number) line.refuse("step", cat("must be ", number));
    TrackedStep step{.step = number, .time = line.get<double>("timestamp", 0)};
    if (step.time <= 0) step.time = unix_seconds();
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
      const JsonFields fields(sample, where);
      step.samples.push_back({fields.get<std::string>("prompt"), fields.get<std::string>("text")});
    }
    steps.push_back(std::move(step));
  }

  fs::path path_;
  Index lines_ = 0;            // passed so far
  std::streamoff offset_ = 0;  // of the next one
};

}  // namespace lathe::detail::tracking
