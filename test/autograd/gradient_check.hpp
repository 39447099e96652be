// The one finite-difference check that every derivative goes through.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include <gtest/gtest.h>

#include <lathe/autograd/parameter.hpp>
#include <lathe/autograd/pass.hpp>
#include <lathe/backend/select.hpp>

namespace lathe::test {

using Engine = BackendFor<Cpu, fp32>;
using Tensor = Engine::Tensor;
using Value = Var<Engine>;
using Values = std::vector<Value>;
using Function = std::function<Value(Pass<Engine>&, const Values&)>;

/// The tokens of the batch that functions run on: two rows, of 3 and 4.
inline constexpr Index tokens = 7;

struct Input {
  Shape shape;
  bool frozen = false;
  bool positive = false;
};

/// Sizes are from 0.2 to 1, which keeps clear of ReLU's corner and of log's pole.
inline std::vector<float> random_values(const Input& input, RandomKey key) {
  std::vector<float> values(input.shape.elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float sign = input.positive || key.below(2, 2 * i) == 0 ? 1 : -1;
    values[i] = sign * (0.2F + 0.8F * key.uniform(2 * i + 1));
  }
  return values;
}

inline Batch two_rows() {
  Batch batch;
  batch.tokens = {4, 1, 4, 0, 2, 4, 1};
  batch.positions = {0, 1, 2, 0, 1, 2, 3};
  batch.offsets = {0, 3, tokens};
  batch.row_ids = {0, 1};
  return batch;
}

/// Compares the gradient of a random weighted sum of `function`'s result with central differences, at every
/// element of every input that is not frozen. Dropout's key is fixed, so its mask is too.
inline testing::AssertionResult has_right_gradients(const std::vector<Input>& inputs,
                                                    const Function& function) {
  // Truncation error grows as step², and fp32's rounding as 1 / step.
  constexpr float step = 1.0F / 256;
  constexpr double tolerance = 2e-3;
  const Engine engine;
  const RandomKey key(17);

  std::vector<Parameter<Engine>> parameters;
  std::vector<std::vector<float>> points;
  for (const Input& input : inputs) {
    points.push_back(random_values(input, key.fork(points.size())));
    parameters.emplace_back(input.shape).set_value(tensor_from(engine, input.shape, points.back()));
    parameters.back().set_trainable(!input.frozen);
  }

  const auto objective = [&](bool differentiates) {
    Pass<Engine> pass(engine, two_rows(), {.training = true, .random = key});
    Values arguments;
    for (const auto& parameter : parameters) arguments.push_back(parameter.var());
    Value result = function(pass, arguments);
    const std::vector<float> weights = random_values({result.shape()}, key.fork("weights"));
    const std::vector<float> values = values_of(engine, result.value());
    if (differentiates) {
      result.gradient().add(engine, tensor_from(engine, result.shape(), weights));
      result = {};  // as in a model, so that derivatives may work in place
      arguments.clear();
      pass.backward();
    }
    double total = 0;
    for (std::size_t i = 0; i < values.size(); ++i) total += double{weights[i]} * values[i];
    return total;
  };

  objective(true);
  std::vector<Tensor> gradients;
  for (std::size_t which = 0; which < inputs.size(); ++which) {
    gradients.push_back(parameters[which].gradient().take());
    if (static_cast<bool>(gradients.back()) == inputs[which].frozen) {
      return testing::AssertionFailure()
             << "input " << which << (inputs[which].frozen ? " got a" : " got no") << " gradient";
    }
    if (values_of(engine, parameters[which].value()) != points[which]) {
      return testing::AssertionFailure() << "input " << which << " was overwritten";
    }
  }

  for (std::size_t which = 0; which < inputs.size(); ++which) {
    if (inputs[which].frozen) continue;
    const std::vector<float> gradient = values_of(engine, gradients[which]);
    if (gradient.size() != points[which].size()) {
      return testing::AssertionFailure()
             << "input " << which << " got a gradient of shape " << gradients[which].shape();
    }
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      const auto moved_by = [&](float distance) {
        std::vector<float> point = points[which];
        point[i] += distance;
        parameters[which].set_value(tensor_from(engine, inputs[which].shape, point));
        return objective(false);
      };
      const double slope = (moved_by(step) - moved_by(-step)) / (2 * step);
      if (!(std::abs(gradient[i] - slope) <= tolerance * (1 + std::abs(slope)))) {
        return testing::AssertionFailure()
               << "input " << which << ", element " << i << ": the derivative gives " << gradient[i]
               << ", and differences give " << slope;
      }
    }
    parameters[which].set_value(tensor_from(engine, inputs[which].shape, points[which]));
  }
  return testing::AssertionSuccess();
}

}  // namespace lathe::test
