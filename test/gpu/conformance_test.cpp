#include "backend/conformance/suite.hpp"
#include "gpu/under_test.hpp"

namespace lathe::test::conformance_test {
namespace {

#ifdef LATHE_TEST_REAL_GPU

template <class Precision>
bool register_gpu() {
  using Engine = BackendFor<Gpu, Precision>;
  return register_conformance<Engine>(
      detail::cat(Gpu::name, '_', Precision::name), [] { return Engine(); }, why_not<Precision>());
}

[[maybe_unused]] const bool registered[] = {register_gpu<fp32>(), register_gpu<bf16>(), register_gpu<fp16>()};

#ifdef LATHE_WITH_CUDA
// Attention would pass on its tiles alone.
TEST(Cudnn, HasKernelsForDenseAndRaggedBatches) {
  if (const std::string why = why_not<bf16>(); !why.empty()) GTEST_SKIP() << why;
  const BackendFor<Cuda, bf16> engine(
      DeviceOptions{.log = [](std::string_view why) { ADD_FAILURE() << why; }});
  const std::byte gradient{};
  for (const Sequences& rows : {back_to_back({1024, 1024}), back_to_back({600, 333, 450})}) {
    for (const std::byte* d_out : {static_cast<const std::byte*>(nullptr), &gradient}) {
      const detail::AttentionCall call{{16, 8, 128, 0.1F},
                                       rows,
                                       detail::DropoutMask({}),
                                       {nullptr, Element::bf16},
                                       {},
                                       {},
                                       {},
                                       nullptr,
                                       0,
                                       {d_out}};
      const auto bytes = engine.fused_workspace(fused_shape(call, engine.ragged_statistics()).value());
      EXPECT_THAT(bytes, testing::Optional(testing::Le(fused_room(call))));
    }
  }
}
#endif

#else

template <class Precision>
bool register_gpu(const char* name, Likeness likeness) {
  return register_conformance<SimulatedEngine<Precision> >(
      detail::cat("simulated_", name, '_', Precision::name),
      [likeness] { return simulated<Precision>(likeness); });
}

[[maybe_unused]] const bool registered[] = {
    register_gpu<bf16>("hopper", Likeness::hopper), register_gpu<fp16>("ampere", Likeness::ampere),
    register_gpu<bf16>("amd", Likeness::amd), register_gpu<fp32>("amd", Likeness::amd)};

TEST(SimulatedGpu, ItsPeakRisesToWhatWorkHasReached) {
  const auto engine = simulated<fp32>();
  const double measured = engine.peak_flops();
  EXPECT_EQ(engine.peak_flops(2 * measured), 2 * measured);
  EXPECT_EQ(engine.peak_flops(measured), 2 * measured);
}

#endif

}  // namespace
}  // namespace lathe::test::conformance_test
