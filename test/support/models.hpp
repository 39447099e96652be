// The tiny reference models, and ways to compare and alter them.
#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include <lathe/lathe.hpp>

#include "support/files.hpp"
#include "support/runtime.hpp"

namespace lathe::test {

using CpuTrainer = Trainer<Cpu, fp32>;
using Values = std::map<std::string, std::vector<float>>;

inline std::string tiny_model(const std::string& name) { return fixture("models/" + name); }

inline auto every_tiny_model() { return testing::Values("llama", "llama-untied", "gpt2"); }

inline std::string test_name(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return name;
}

/// Eight rows of 3 to 150 tokens.
inline Dataset uneven_rows() { return Dataset::open(fixture("models/rows.jsonl")); }
inline std::vector<Example> uneven_examples() { return encode(uneven_rows(), std::nullopt).to_vector(); }

inline TrainOptions quiet(TrainOptions options = {}) {
  options.log = log_nothing;
  return options;
}

/// The run whose losses are in a tiny model's reference/values.json.
inline TrainOptions twenty_steps(double learning_rate) {
  return quiet({.learning_rate = learning_rate,
                .lr_scheduler_type = ScheduleType::cosine,
                .warmup_steps = 3,
                .max_steps = 20,
                .per_device_train_batch_size = 2,
                .shuffle = false,
                .weight_decay = 0.1});
}

template <Backend B>
Values weights_of(const Model<B>& model) {
  Values values;
  for (const auto& named : model.network().named_parameters()) {
    values[named.name] = values_of(model.backend(), named.parameter.value());
  }
  return values;
}

inline Values take_gradients(const CpuTrainer::Model& model) {
  Values values;
  for (const auto& named : model.network().named_parameters()) {
    if (named.parameter.trainable())
      values[named.name] = values_of(model.backend(), named.parameter.gradient().take());
  }
  return values;
}

/// ‖got − want‖ / ‖want‖, over all the tensors together.
inline double relative_error(const Values& got, const Values& want) {
  EXPECT_EQ(got.size(), want.size());
  double difference = 0, size = 0;
  for (const auto& [name, values] : want) {
    EXPECT_EQ(got.at(name).size(), values.size()) << name;
    for (std::size_t i = 0; i < values.size(); ++i) {
      difference += std::pow(double{got.at(name).at(i)} - values[i], 2);
      size += std::pow(double{values[i]}, 2);
    }
  }
  return std::sqrt(difference / size);
}

/// Runs `fit`, and returns each step's metrics.
inline std::vector<StepMetrics> steps_of(CpuTrainer trainer, CpuTrainer::Model& model, const Dataset& data) {
  std::vector<StepMetrics> steps;
  trainer.on_step([&](const StepMetrics& step) { steps.push_back(step); });
  trainer.fit(model, data);
  return steps;
}

/// A copy of `tiny_model(folder)`, whose JSON `file` has `changes` merged in. A null removes a key.
inline std::string altered_copy(const TempDir& scratch, const std::string& folder,
                                const Json& changes = Json::object(),
                                const std::string& file = "config.json") {
  const fs::path copy = scratch / "copy";
  fs::remove_all(copy);
  fs::copy(tiny_model(folder), copy);
  Json config = read_json(copy / file);
  config.merge_patch(changes);
  write_json(copy / file, config);
  return copy;
}

}  // namespace lathe::test
