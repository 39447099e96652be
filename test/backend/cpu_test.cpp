#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/backend/select.hpp>

#include "backend/conformance/suite.hpp"
#include "support/runtime.hpp"

namespace lathe::test::cpu_test {
namespace {

using detail::CpuEngine;
using detail::Isa;

static_assert(Backend<BackendFor<Cpu, fp32>> && Backend<BackendFor<Cpu, bf16>> &&
              Backend<BackendFor<Cpu, fp16>>);

/// AVX-512's tiles and packing, in instructions that any CPU has.
struct WideTiles : detail::SixteenLanes {
  template <class F>
  static void run(const F& f) {
    f();
  }
};

/// AVX512-BF16's too. Each word holds two bf16 values, and a lane adds both of its products.
struct PairedTiles : WideTiles {
  static void multiply_add(Floats& sums, float word, const Floats& words) {
    constexpr std::uint32_t high = 0xFFFF0000;
    const auto left = std::bit_cast<std::uint32_t>(word);
    const auto right = reinterpret_cast<Words>(words);
    sums += std::bit_cast<float>(left & high) * reinterpret_cast<Floats>(right & high);
    sums += std::bit_cast<float>(left << 16) * reinterpret_cast<Floats>(right << 16);
  }
};
static_assert(detail::MultipliesPairs<PairedTiles>);

template <class Precision>
bool register_isas(std::initializer_list<Isa> isas) {
  using Engine = BackendFor<Cpu, Precision>;
  for (const Isa isa : isas) {
    const bool lacks_onednn = isa >= Isa::amx && !detail::has_onednn;
    const std::string why_absent = !detail::cpu_has(isa) ? detail::cat("this CPU lacks ", name_of(isa))
                                   : lacks_onednn        ? "this build lacks oneDNN"
                                                         : "";
    register_conformance<Engine>(
        detail::cat(name_of(isa), '_', Precision::name), [isa] { return Engine(isa); }, why_absent);
  }
  return true;
}

template <class Precision, class Tiles>
bool register_tiles(std::string_view name) {
  using Engine = BackendFor<Cpu, Precision>;
  return register_conformance<Engine>(detail::cat(name, '_', Precision::name),
                                      [] { return Engine(Isa::portable, detail::matrix_kernels(Tiles{})); });
}

// Only a bf16 run uses the sets above AVX-512.
[[maybe_unused]] const bool registered[] = {
    register_isas<fp32>({Isa::portable, Isa::avx2, Isa::avx512}),
    register_isas<fp16>({Isa::portable, Isa::avx2, Isa::avx512}),
    register_isas<bf16>({Isa::portable, Isa::avx2, Isa::avx512, Isa::avx512_bf16, Isa::amx, Isa::arm_bf16}),
    register_tiles<fp32, WideTiles>("avx512_tiles"),
    register_tiles<fp16, WideTiles>("avx512_tiles"),
    register_tiles<bf16, PairedTiles>("avx512_paired_tiles"),
};

/// A hash of the bits from each op that sums, at sizes that several threads share.
template <class Engine>
std::size_t digest_of_sums() {
  Rig<Engine> rig{Engine()};
  const Engine& b = rig.backend;
  const auto x = rig.put(rig.random(403, 90)), weight = rig.put(rig.random(701, 90)),
             gain = rig.put_f32(rig.random(1, 90));
  const auto ids = rig.put(rig.random_ids(403, 701));
  const AttentionSpec spec{3, 3, 30, 0.2F};
  const Sequences sequences = back_to_back({300, 103});
  const auto attended = attention_forward(b, spec, sequences, {}, {x, x, x});
  const auto d = attention_backward(b, spec, sequences, {}, {x, x, x}, attended, x);
  const auto head = head_backward(b, x, weight, ids, rig.put(rig.random(403, 1)), {}, true);

  std::vector results{attended.out, d.q, d.k, d.v, head.log_probs, head.x, head.weight};
  const AttentionSpec near{1, 1, 90, 0.2F, 60, 8};  // few heads, so the backward pass splits them
  const auto nearby = attention_forward(b, near, sequences, {}, {x, x, x});
  const auto d_near = attention_backward(b, near, sequences, {}, {x, x, x}, nearby, x);
  results.insert(results.end(), {nearby.out, d_near.q, d_near.k, d_near.v});
  for (const Index rows : {1, 5, 131}) {
    results.push_back(matmul(b, {{rig.put(rig.random(rows, 701)), weight}}, {0.3F, gain}));
    results.push_back(matmul(b, {{rig.put(rig.random(rows, 90)), weight, detail::Transposed::right}}));
  }
  results.push_back(norm_backward(b, {}, x, gain, x, {}, true).gain);
  results.push_back(scatter_rows(b, x, ids, 701, {}));
  for (auto& result : results) result = convert(b, result, Element::f32);
  const auto norm = global_norm(b, results);
  const auto factored = adafactor_update(
      b, {.step_size = 1, .epsilon = 1e-30F},
      {rig.put_f32(Matrix(701, 90)), rig.put_f32(Matrix(1, 701)), rig.put_f32(Matrix(1, 90))}, head.weight,
      norm);
  results.insert(results.end(), {norm, factored.weight, factored.rows, factored.cols});
  for (const Element stored : {Element::bf16, Element::u8}) {  // the second step shows the first's rounding
    auto state = fresh_moments(rig, Matrix(701, 90), stored);
    for (int t = 0; t < 2; ++t)
      state = adamw_update(b, {0.1F, 0.1F, 1, 1, 1, 1e-8F}, state, head.weight, norm);
    results.push_back(state.weight);
  }

  std::string bytes;
  for (const auto& result : results) {
    bytes.append(reinterpret_cast<const char*>(result.bytes()), result.shape().elements() * sizeof(float));
  }
  return std::hash<std::string>()(bytes);
}

// Kokkos starts once in a process, so each thread count gets a new one: GoogleTest's "threadsafe" child.
TEST(CpuEngine, GivesTheSameBitsWithAnyThreadCount) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::size_t digest = digest_of_sums<CpuEngine<float>>() ^ digest_of_sums<CpuEngine<BFloat16>>();
  const auto report = [&] {
    std::cerr << detail::worker_count() << " threads give " << digest;
    std::_Exit(0);
  };
  for (const char* threads : {"1", "2", "5"}) {
    setenv("KOKKOS_NUM_THREADS", threads, 1);
    EXPECT_EXIT(report(), testing::ExitedWithCode(0), detail::cat(threads, " threads give ", digest));
  }
  unsetenv("KOKKOS_NUM_THREADS");
}

// The planted tile claims so much that no timing blurs a busy machine and a free one.
TEST(CpuEngine, MeasuresItsPeakAgainOnceWorkHasBeatenIt) {
  static double claimed = 0;
  auto kernels = detail::matrix_kernels(WideTiles{});
  kernels.spin = [](Index /*rounds*/) { return claimed; };
  const CpuEngine<float> engine(Isa::portable, kernels);

  claimed = 1;
  const double busy = engine.peak_flops();
  claimed = 1e20;
  EXPECT_EQ(engine.peak_flops(), busy);
  EXPECT_EQ(engine.peak_flops(busy / 2), busy);
  const double idle = engine.peak_flops(2 * busy);
  EXPECT_GT(idle, 1e20);
  claimed = 1;
  EXPECT_EQ(engine.peak_flops(2 * idle), 2 * idle);
}

TEST(CpuEngine, MeasuresAVendorsGemmOnlyBeforeTheRun) {
  int products = 0;
  const CpuEngine<bf16::Scalar> engine(Isa::portable, detail::matrix_kernels(WideTiles{}),
                                       [&](auto&...) { return ++products > 0; });
  const double measured = engine.peak_flops();
  EXPECT_GT(std::exchange(products, 0), 0);
  EXPECT_EQ(engine.peak_flops(2 * measured), 2 * measured);
  EXPECT_EQ(products, 0);
}

// The last row starts at element 2^31. All others are zero, so each of their logits adds 1 to softmax's sum.
TEST(CpuEngine, ReachesTheLastRowOfATableOfOver2To31Elements) {
  if (std::getenv("LATHE_TEST_LARGE") == nullptr)
    GTEST_SKIP() << "set LATHE_TEST_LARGE=1 to let a test take over 4 GiB of memory";
  constexpr std::int32_t last = 1 << 21;
  constexpr Index width = 1024;
  Rig<CpuEngine<BFloat16>> rig{CpuEngine<BFloat16>()};
  const auto& b = rig.backend;
  const Matrix row = rig.random(1, width);
  const auto table = write_floats(b, zeros(b, Element::bf16, {last + 1, width}), last * width,
                                  std::vector<float>(row.values.begin(), row.values.end()));
  const double logit = sum_of_squares(row) / 32;
  const double log_prob = logit - std::log(last + std::exp(logit));

  for (const Index tokens : {1, 2}) {  // a product of one row has its own kernel
    const auto ids = rig.put(Ids(tokens, last));
    const Matrix rows = Matrix(tokens, width) + row;
    EXPECT_TRUE(rig.near(gather_rows(b, table, ids), rows, 0));
    const auto x = rig.put(rows * (1.0 / 32));
    const auto d = head_backward(b, x, table, ids, rig.put_f32(filled(tokens, 1, 1)), {}, false);
    EXPECT_TRUE(rig.near(d.log_probs, filled(tokens, 1, log_prob), 1e-5));
    EXPECT_TRUE(rig.near(d.x, rows * (1 - std::exp(log_prob)), rig.rounding()));
    EXPECT_EQ(rig.get_ids(most_likely(b, x, table)), Ids(tokens, last));
  }
}

}  // namespace
}  // namespace lathe::test::cpu_test
