// The array devices that this folder tests: on their runtimes' CPU devices, but for one that
// LATHE_TEST_HARDWARE names.
#pragma once

#include <cstdlib>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "support/errors.hpp"
#include "support/trace.hpp"

namespace lathe::test {

using ArrayBackend = detail::arrays::ArrayBackend;
using ArrayTrainer = detail::BasicTrainer<ArrayBackend>;

inline bool emulates(std::string_view device) {
  const char* real = std::getenv("LATHE_TEST_HARDWARE");
  return real == nullptr || real != device;
}

inline ArrayBackend array_backend(std::string_view device, Element element, std::string_view parallelism) {
  return ArrayBackend({.emulates = emulates(device),
                       .device = std::string(device),
                       .parallelism = std::string(parallelism),
                       .element = element});
}

inline void with_array_trainer(const PolicyNames& policies, TrainOptions options,
                               const std::function<void(ArrayTrainer&)>& use) {
  options.emulate = emulates(policies.device);
  with_policies(policies, [&]<class D, class P, class Par>(Triple<D, P, Par>) {
    if constexpr (std::is_base_of_v<ArrayTrainer, Trainer<D, P, Par>>) {
      Trainer<D, P, Par> trainer(options);
      use(trainer);
    }
  });
}

inline Trace trace_on(const PolicyNames& policies, const Scenario& scenario) {
  Trace trace;
  with_array_trainer(policies, short_run(scenario.options),
                     [&](ArrayTrainer& trainer) { trace = trace_of(trainer, scenario); });
  return trace;
}

/// Every step takes all of `uneven_rows` in one pass, so XLA compiles one program for them.
inline TrainOptions whole_steps(TrainOptions options = {}) {
  if (!options.global_batch_size) options.global_batch_size = 8;
  options.per_device_train_batch_size = 9;
  return options;
}

inline void expect_same_run(const Trace& got, const Trace& want) {
  expect_same_training(got, want);
  EXPECT_EQ(got.reply, want.reply);
}

}  // namespace lathe::test
