// Whole optimizers, on gradients that the tests choose.
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/autograd/tape.hpp>
#include <lathe/backend/select.hpp>
#include <lathe/io/json.hpp>
#include <lathe/train/detail/update_rule.hpp>

#include "support/files.hpp"
#include "support/runtime.hpp"

namespace lathe::test::optimizer_test {
namespace {

using Engine = BackendFor<Cpu, fp32>;
using Floats = std::vector<float>;
using Parameters = std::vector<nn::NamedParameter<Engine>>;

void give_gradient(const Engine& backend, const Parameter<Engine>& parameter, const Floats& values) {
  parameter.gradient().add(backend, tensor_from(backend, parameter.shape(), values));
}

TEST(Adafactor, TakesTheStepsOfTransformersTrainer) {
  const Json reference = read_json(fixture("optim/adafactor.json"));
  const Json &settings = reference.at("settings"), &records = reference.at("parameters");
  const Engine backend;
  Parameters parameters;
  parameters.reserve(records.size());
  for (const Json& record : records) {
    const auto sizes = record.at("shape").get<std::vector<Index>>();
    const Shape shape = sizes.size() == 1   ? Shape{sizes[0]}
                        : sizes.size() == 2 ? Shape{sizes[0], sizes[1]}
                                            : Shape{sizes[0], sizes[1], sizes[2]};
    parameters.push_back({record.at("name").get<std::string>(), Parameter<Engine>(shape)});
    parameters.back().parameter.set_value(tensor_from(backend, shape, record.at("start").get<Floats>()));
  }
  Optimizer optimizer(backend, parameters,
                      detail::update_rule({.optim = OptimizerType::adafactor,
                                           .weight_decay = settings.at("weight_decay").get<double>(),
                                           .max_grad_norm = settings.at("max_grad_norm").get<double>()}));
  for (std::size_t step = 0; step < records[0].at("gradients").size(); ++step) {
    for (std::size_t i = 0; i < parameters.size(); ++i)
      give_gradient(backend, parameters[i].parameter, records[i].at("gradients")[step].get<Floats>());
    optimizer.step(settings.at("learning_rate").get<double>());
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    EXPECT_THAT(values_of(backend, parameters[i].parameter.value()),
                testing::Pointwise(testing::FloatNear(5e-7F), records[i].at("end").get<Floats>()))
        << parameters[i].name;
  }
}

/// Pulls a matrix and a vector towards fixed targets, through noise. The columns' gradients span a
/// hundredfold.
struct Descent {
  Engine backend{};
  Parameters parameters{{"matrix", Parameter<Engine>({65, 67})}, {"vector", Parameter<Engine>({67})}};
  Optimizer<Engine> optimizer;

  explicit Descent(OptimizerType type, std::uint64_t seed = 1)
      : optimizer(backend, zeroed(),
                  detail::update_rule({.seed = seed, .optim = type, .weight_decay = 0.01})) {}

  float step(int number, float loss_scale = 1, float loss = 1) {
    for (const auto& named : parameters) {
      const RandomKey targets = RandomKey(5).fork(named.name), noise = targets.fork(number);
      Floats gradient = values_of(backend, named.parameter.value());
      for (std::size_t i = 0; i < gradient.size(); ++i) {
        const float size = loss_scale / static_cast<float>(1 << (i % 67 % 8));
        gradient[i] = size * (gradient[i] - (2 * targets.uniform(i) - 1) + (noise.uniform(i) - 0.5F));
      }
      give_gradient(backend, named.parameter, gradient);
    }
    return values_of(backend, optimizer.step(0.003, loss_scale, tensor_from(backend, {1}, {&loss, 1})))
        .front();
  }

  Descent& run(int first, int end, float loss_scale = 1) {
    for (int number = first; number < end; ++number) step(number, loss_scale);
    return *this;
  }

  Floats matrix() const { return values_of(backend, parameters.front().parameter.value()); }

  /// All that a checkpoint would hold.
  std::map<std::string, Floats> saved() {
    std::map<std::string, Floats> all;
    for (const auto& slot : optimizer.slots()) {
      all[slot.name] = values_of(backend, slot.parameter.value());
      all[detail::cat(slot.name, ".updates")] = {static_cast<float>(slot.updates)};
      for (const auto& part : slot.state)
        all[detail::cat(slot.name, '.', part.name)] = values_of(backend, part.tensor);
    }
    return all;
  }

  void restore(const std::map<std::string, Floats>& all) {
    for (auto& slot : optimizer.slots()) {
      slot.parameter.set_value(write_floats(backend, slot.parameter.take_value(), 0, all.at(slot.name)));
      slot.updates = static_cast<Index>(all.at(detail::cat(slot.name, ".updates")).front());
      for (auto& part : slot.state) {
        part.tensor =
            write_floats(backend, std::move(part.tensor), 0, all.at(detail::cat(slot.name, '.', part.name)));
      }
    }
  }

 private:
  Parameters zeroed() const {
    for (const auto& named : parameters)
      named.parameter.set_value(zeros(backend, Element::f32, named.parameter.shape()));
    return parameters;
  }
};

class EveryOptimizer : public testing::TestWithParam<OptimizerType> {};

INSTANTIATE_TEST_SUITE_P(, EveryOptimizer,
                         testing::Values(OptimizerType::adamw, OptimizerType::adamw_16bit,
                                         OptimizerType::adamw_8bit, OptimizerType::adafactor),
                         [](const auto& each) {
                           return std::string(
                               value_names(each.param).at(static_cast<std::size_t>(each.param)));
                         });

TEST_P(EveryOptimizer, GoesOnBitForBitFromItsRestoredState) {
  Descent stopped(GetParam()), resumed(GetParam());
  resumed.run(7, 9).restore(stopped.run(0, 3).saved());
  const auto unbroken = Descent(GetParam()).run(0, 6).saved();
  EXPECT_EQ(unbroken.at("matrix.updates"), Floats{6});
  EXPECT_EQ(resumed.run(3, 6).saved(), unbroken);
  EXPECT_EQ(stopped.run(3, 6).saved(), unbroken) << "reading the state changed the run";
}

TEST_P(EveryOptimizer, ShowsNothingOfTheLossScale) {
  EXPECT_EQ(Descent(GetParam()).run(0, 3, 1024).saved(), Descent(GetParam()).run(0, 3).saved());
}

TEST_P(EveryOptimizer, SkipsAStepWhoseLossOrGradientsAreNotFinite) {
  Descent troubled(GetParam());
  troubled.run(0, 2);
  for (const float loss : {NAN, INFINITY, -INFINITY}) EXPECT_FALSE(std::isfinite(troubled.step(9, 1, loss)));
  EXPECT_FALSE(std::isfinite(troubled.step(9, 1e30F)));
  EXPECT_EQ(troubled.saved(), Descent(GetParam()).run(0, 2).saved());
  EXPECT_EQ(troubled.run(2, 4).saved(), Descent(GetParam()).run(0, 4).saved());
}

TEST_P(EveryOptimizer, UpdatesInPlace) {
  const MetaBackend meta;
  const Parameter<MetaBackend> table({32000, 1024});
  table.set_value(zeros(meta, Element::f32, table.shape()));
  Optimizer optimizer(meta, {{"table", table}}, detail::update_rule({.optim = GetParam()}));
  table.gradient().add(meta, zeros(meta, Element::f32, table.shape()));
  const Index held = meta.arena().live_bytes();
  optimizer.step(1);
  EXPECT_LT(meta.peak_memory_bytes(), held + table.shape().elements() * 4 / 100);
}

/// ‖got − want‖ / ‖want‖
double distance(const Floats& got, const Floats& want) {
  double errors = 0, sizes = 0;
  for (std::size_t i = 0; i < want.size(); ++i) {
    errors += std::pow(got[i] - want[i], 2);
    sizes += std::pow(want[i], 2);
  }
  return std::sqrt(errors / sizes);
}

TEST(SmallMoments, StayNearFullAdamWAndRoundByTheSeed) {
  const Floats exact = Descent(OptimizerType::adamw).run(0, 200).matrix();
  for (const auto& [type, bound] :
       {std::pair{OptimizerType::adamw_16bit, 0.01}, {OptimizerType::adamw_8bit, 0.06}}) {
    EXPECT_LT(distance(Descent(type).run(0, 200).matrix(), exact), bound);
    EXPECT_NE(Descent(type, 1).run(0, 2).matrix(), Descent(type, 2).run(0, 2).matrix());
  }
}

// The variance falls by a thousandth in each step, which is less than half the gap between two stored values.
// The first element keeps its gradient, and with it the block's scale.
TEST(SmallMoments, ForgetAsSlowlyAsBeta2Says) {
  constexpr Index size = 4096;
  const auto last_move = [](MomentStorage moments) {
    const Engine backend;
    const Parameter<Engine> weight({size});
    weight.set_value(zeros(backend, Element::f32, {size}));
    Optimizer optimizer(backend, {{"weight", weight}}, {.beta1 = 0, .max_grad_norm = 0, .moments = moments});
    Floats later(size, 0.01F);
    for (Index i = 0; i < size; i += detail::moment_block) later[i] = 1;
    for (int step = 0; step < 1000; ++step) {
      give_gradient(backend, weight, step < 300 ? Floats(size, 1) : later);
      optimizer.step(step == 999 ? 1 : 0);
    }
    double variances = 0;  // up to a constant, since the move is the gradient over the variance's root
    for (const float move : values_of(backend, weight.value())) variances += 1 / (move * move);
    return variances;
  };
  const double exact = last_move(MomentStorage::fp32);
  EXPECT_NEAR(last_move(MomentStorage::bf16) / exact, 1, 0.02);
  EXPECT_NEAR(last_move(MomentStorage::eight_bit) / exact, 1, 0.03);
}

}  // namespace
}  // namespace lathe::test::optimizer_test
