// The GPU that this folder tests: the build's own, or else a simulated one.
#pragma once

#include <string>
#include <utility>

#include "gpu/simulated/vendor.hpp"
#include "support/trace.hpp"

namespace lathe::test {

/// It follows the CPU's plans, since the table has no row for it.
template <class Precision>
struct SimulatedTrainer : detail::BasicTrainer<SimulatedEngine<Precision>> {
  explicit SimulatedTrainer(TrainOptions options, std::string_view parallelism = Single::name)
      : detail::BasicTrainer<SimulatedEngine<Precision>>(
            std::move(options),
            {std::string(Cpu::name), std::string(Precision::name), std::string(parallelism)}) {}
};

#if defined(LATHE_WITH_CUDA) || defined(LATHE_WITH_ROCM)
#define LATHE_TEST_REAL_GPU

using Gpu = std::decay_t<decltype(boost::hana::at_c<0>(policy_table))>::Device;

template <class Precision, class Parallelism = Single>
using GpuTrainer = Trainer<Gpu, Precision, Parallelism>;

/// Empty if the GPU can run it.
template <class Precision>
std::string why_not() {
  if (std::string why = detail::native::why_no_device(); !why.empty()) return why;
  DeviceInfo first;  // without starting anything on it, as Kokkos may not have chosen yet
  detail::native::describe_architecture(first, detail::native::properties_of(0));
  return std::is_same_v<Precision, bf16> && !first.computes_bf16 ? "this GPU has no bf16" : "";
}

#else

template <class Precision, class Parallelism = Single>
struct GpuTrainer : SimulatedTrainer<Precision> {
  explicit GpuTrainer(TrainOptions options)
      : SimulatedTrainer<Precision>(std::move(options), Parallelism::name) {}
};

template <class Precision>
std::string why_not() {
  return {};
}

#endif

/// The tiny Llama with sizes in multiples of 16, as real models have. They take the wide kernels and the
/// fused attention, where the fixtures' odd sizes take the others.
inline Scenario round_llama(const TempDir& scratch, TrainOptions options = {}) {
  options.from_scratch = true;
  const Json sizes{{"hidden_size", 32},        {"intermediate_size", 48},  {"head_dim", 16},
                   {"num_attention_heads", 4}, {"num_key_value_heads", 2}, {"vocab_size", 336}};
  return {.model = altered_copy(scratch, "llama", sizes), .options = std::move(options)};
}

}  // namespace lathe::test
