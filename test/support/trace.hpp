// A short run, and all of it that another trainer must repeat.
#pragma once

#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "support/models.hpp"

namespace lathe::test {

struct Scenario {
  std::string model = "llama";  // a tiny model's name, or a folder
  Method method{};
  TrainOptions options{};
};

struct Trace {
  std::vector<StepMetrics> steps;
  Values weights;
  std::string reply;
};

/// An epoch of `uneven_rows` is then a step of 7 rows and a step of 1, which leaves ranks with nothing.
inline TrainOptions short_run(TrainOptions options = {}) {
  if (!options.global_batch_size) options.global_batch_size = 7;
  if (!options.max_steps) options.max_steps = 6;
  if (!options.learning_rate) options.learning_rate = 1e-3;
  if (options.per_device_train_batch_size == TrainOptions().per_device_train_batch_size)
    options.per_device_train_batch_size = 2;
  options.max_length = 48;
  return quiet(options);
}

template <class Model>
Values whole_weights(const Model& model) {
  Values values;
  for (const auto& named : model.network().named_parameters()) {
    const auto& parameter = named.parameter;
    if (parameter.trainable())
      values[named.name] =
          values_of(model.backend(), parameter.is_sharded() ? parameter.take_value() : parameter.value());
  }
  return values;
}

template <class SomeTrainer>
Trace trace_of(SomeTrainer& trainer, const Scenario& scenario) {
  Trace trace;
  trainer.on_step([&](const StepMetrics& step) { trace.steps.push_back(step); });
  auto model = trainer.load(fs::is_directory(scenario.model) ? scenario.model : tiny_model(scenario.model),
                            scenario.method);
  trainer.fit(model, uneven_rows(), uneven_rows());
  trace.weights = whole_weights(model);
  trace.reply = model.generate("Oak or ash?", {.max_new_tokens = 4});
  return trace;
}

template <class SomeTrainer>
Trace trace_by(const Scenario& scenario) {
  SomeTrainer trainer(short_run(scenario.options));
  return trace_of(trainer, scenario);
}

struct Tolerance {
  double first = 1e-5, later = 1e-3;
};

inline void expect_same_steps(const std::vector<StepMetrics>& got, const std::vector<StepMetrics>& want,
                              Tolerance tolerance = {}) {
  ASSERT_FALSE(got.empty());
  EXPECT_EQ(got.back().step, want.back().step);
  for (const StepMetrics& step : got) {
    SCOPED_TRACE(step.step);
    const StepMetrics& same = want.at(step.step - 1);
    const double share = step.step == 1 ? tolerance.first : tolerance.later;
    EXPECT_NEAR(step.loss, same.loss, share * same.loss);
    EXPECT_NEAR(step.grad_norm, same.grad_norm, share * same.grad_norm);
    EXPECT_EQ(step.tokens, same.tokens);
    ASSERT_EQ(step.evaluation.has_value(), same.evaluation.has_value());
    if (!step.evaluation) continue;
    EXPECT_NEAR(step.evaluation->loss, same.evaluation->loss, tolerance.later * same.evaluation->loss);
    EXPECT_EQ(step.evaluation->tokens, same.evaluation->tokens);
  }
}

/// All but the reply, which rounding may change.
inline void expect_same_training(const Trace& got, const Trace& want, Tolerance tolerance = {}) {
  expect_same_steps(got.steps, want.steps, tolerance);
  EXPECT_LE(relative_error(got.weights, want.weights), tolerance.later);
}

}  // namespace lathe::test
