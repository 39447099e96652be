// oneDNN has bf16 on few CPUs, so everything here also runs with f32 operands, through the same code.
#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <lathe/backend/cpu/engine.hpp>
#include <lathe/backend/cpu/onednn.hpp>

#include "backend/conformance/matmul.hpp"
#include "backend/conformance/quantized.hpp"
#include "support/runtime.hpp"

namespace lathe::test {
namespace {

using detail::CpuContext;
using detail::Gemm;
using detail::OneDnnGemm;
using detail::OneDnnLimits;
using detail::Transposed;
using Engine = detail::CpuEngine<BFloat16>;

/// Every product that is not empty, in blocks so small that most take several.
constexpr OneDnnLimits everything{.min_side = 1, .min_multiply_adds = 1, .block = 128};

template <class VendorGemm>
Engine engine_with(VendorGemm gemm) {
  return {detail::Isa::portable, detail::matrix_kernels(detail::Portable{}), std::move(gemm)};
}

class OneDnn : public testing::TestWithParam<Element> {
 protected:
  void SetUp() override {
    if (GetParam() == Element::bf16 && !detail::computes_bf16(detail::supported_isa())) {
      GTEST_SKIP() << "this CPU has no bf16 instructions";
    }
  }

  Rig<Engine> rig_with(const OneDnnLimits& limits) {
    onednn = std::make_unique<OneDnnGemm>(GetParam(), limits);
    return Rig<Engine>(engine_with([this](CpuContext& context, const Gemm& gemm) {
      const bool took = (*onednn)(context, gemm);
      if (gemm.flops() > 0) ++(took ? taken : declined);
      return took;
    }));
  }

  void expect_all_taken(void (*check)(Rig<Engine>&)) {
    Rig<Engine> rig = rig_with(everything);
    check(rig);
    EXPECT_GT(taken, 0);
    EXPECT_EQ(declined, 0);
  }

  std::unique_ptr<OneDnnGemm> onednn;
  int taken = 0, declined = 0;
};

INSTANTIATE_TEST_SUITE_P(Operands, OneDnn, testing::Values(Element::f32, Element::bf16),
                         [](const auto& test) { return std::string(detail::name_of(test.param)); });

TEST_P(OneDnn, Matmul) { expect_all_taken(check_matmul<Engine>); }
TEST_P(OneDnn, MatmulOfTwoTerms) { expect_all_taken(check_matmul_of_two_terms<Engine>); }
TEST_P(OneDnn, MatmulOfAnyElements) { expect_all_taken(check_matmul_of_any_elements<Engine>); }
TEST_P(OneDnn, MatmulOfMasterWeights) { expect_all_taken(check_matmul_of_master_weights<Engine>); }
TEST_P(OneDnn, QuantizedMatmul) { expect_all_taken(check_quantized_matmul<Engine>); }
TEST_P(OneDnn, Head) { expect_all_taken(check_head<Engine>); }

// The sizes above are nearly all ragged, and so are copied. Here whole blocks lie beside ragged ones.
TEST_P(OneDnn, ReadsAndWritesWholeBlocksInPlace) {
  expect_all_taken([](Rig<Engine>& rig) {
    for (const auto& [rows, depth, cols] : {std::array<Index, 3>{32, 64, 96}, {133, 160, 131}}) {
      for (const Transposed transposed : transposes) {
        SCOPED_TRACE(detail::cat(Shape{rows, depth, cols}, ", transpose ", static_cast<int>(transposed)));
        const auto factors = random_factors(rig, rows, depth, cols, transposed, GetParam(), GetParam());
        rig.expect_sum(factors.want, Element::f32, sum_tolerance(depth), [&](Engine::Tensor addend) {
          return matmul(rig.backend, {factors.term()},
                        {.addend = std::move(addend), .element = Element::f32});
        });
      }
    }
  });
}

// An optimizer step leaves new values at the old addresses, so no primitive may keep what it packed.
TEST_P(OneDnn, KeepsNoOperandBetweenProducts) {
  expect_all_taken([](Rig<Engine>& rig) {
    for (const Element weights : {GetParam(), GetParam(), Element::f16, Element::f16}) {
      const auto factors = random_factors(rig, 64, 96, 32, Transposed::right, GetParam(), weights);
      EXPECT_TRUE(rig.near(matmul(rig.backend, {factors.term()}), factors.want, sum_tolerance(96)));
    }
  });
}

detail::DenseTensor multiply_zeros(const Engine& engine, Index rows, Index depth, Index cols) {
  return matmul(engine,
                {{zeros(engine, Element::bf16, {rows, depth}), zeros(engine, Element::f16, {depth, cols})}});
}

TEST_P(OneDnn, LeavesThinAndTinyProductsToLathe) {
  const Rig<Engine> rig = rig_with({});
  multiply_zeros(rig.backend, 1, 1536, 1536);  // generation
  multiply_zeros(rig.backend, 512, 512, 16);   // LoRA, down and up
  multiply_zeros(rig.backend, 512, 16, 512);
  multiply_zeros(rig.backend, 64, 64, 64);
  EXPECT_EQ(declined, 4);
  EXPECT_EQ(onednn->cached_shapes(), 0U);
  multiply_zeros(rig.backend, 128, 128, 128);
  EXPECT_EQ(taken, 1);
}

TEST_P(OneDnn, SharesItsCodeBetweenTokenCounts) {
  const Rig<Engine> rig = rig_with(everything);
  for (Index tokens = 1; tokens <= 128; ++tokens) multiply_zeros(rig.backend, tokens, 5, 7);
  EXPECT_EQ(taken, 128);
  EXPECT_EQ(onednn->cached_shapes(), 4U);
}

TEST_P(OneDnn, NeverConvertsAWholeMatrix) {
  const Rig<Engine> rig = rig_with(everything);
  multiply_zeros(rig.backend, 3, 2048, 2048);
  const Index weight_bytes = Index{2048} * 2048 * 2;
  EXPECT_EQ(taken, 1);
  EXPECT_LT(rig.backend.arena().peak_bytes(), weight_bytes + weight_bytes * 3 / 4);
}

TEST(OneDnnThreads, AreKokkossAndOnlyForTheCall) {
  const int before = omp_get_max_threads(), other = detail::worker_count() + 3;
  omp_set_num_threads(other);
  {
    const detail::KokkosThreadCount threads;
    EXPECT_EQ(omp_get_max_threads(), other - 3);
  }
  EXPECT_EQ(omp_get_max_threads(), other);
  omp_set_num_threads(before);
}

TEST(OneDnnOperands, AreBf16OrF32) { EXPECT_THROW(detail::onednn_gemm(Element::f16), Error); }

// With bf16 instructions oneDNN takes this product. Without, it must decline or emulate them.
TEST(OneDnnOperands, OfBf16GiveTheProductOnAnyCpu) {
  Rig<Engine> rig(engine_with(detail::onednn_gemm(Element::bf16)));
  const auto factors = random_factors(rig, 130, 129, 131, Transposed::right, Element::bf16, Element::f32);
  EXPECT_TRUE(rig.near(matmul(rig.backend, {factors.term()}), factors.want, sum_tolerance(129)));
}

TEST(OneDnnBlocks, CoverEachLengthWithFewSizes) {
  std::set<Index> sizes;
  for (Index total = 0; total < 5000; ++total) {
    const auto stretches = detail::cut_into_stretches(total, 1024);
    ASSERT_EQ(std::ssize(stretches), detail::ceil_div(total, 1024));
    Index end = 0;
    for (const detail::Stretch stretch : stretches) {
      ASSERT_EQ(stretch.first, end);
      end += stretch.size;
      ASSERT_TRUE(end == total || !stretch.is_ragged()) << total;
      sizes.insert(stretch.padded());
    }
    ASSERT_EQ(end, total);
  }
  EXPECT_EQ(sizes.size(), 20U);
  EXPECT_EQ(*sizes.rbegin(), 1024);
}

/// Expects a block of `matrix`, whose values are `want`, to arrive as the nearest bf16 values amid zeros.
void expect_bf16_block(CpuContext& context, const detail::MatrixRef& matrix, const Matrix& want) {
  const detail::Stretch rows{3, 41}, cols{5, 70};
  std::vector<BFloat16> room(rows.padded() * cols.padded(), BFloat16(-7));
  detail::copy_block(context, matrix, rows, cols, Element::bf16, reinterpret_cast<std::byte*>(room.data()));
  const detail::MatrixRef layout = detail::layout_of_copy(matrix, rows, cols, Element::bf16);
  const Matrix got(rows.padded(), cols.padded(), [&](Index i, Index j) {
    return float(room.at(i * layout.row_stride + j * layout.col_stride));
  });
  const Matrix padded(rows.padded(), cols.padded(), [&](Index i, Index j) {
    return i < rows.size && j < cols.size ? rounded(want(rows.first + i, cols.first + j), Element::bf16) : 0;
  });
  EXPECT_TRUE(is_near(got, padded, 0));
}

TEST(OneDnnBlocks, AreRoundedToBf16AndPadded) {
  CpuContext* context = nullptr;
  Rig<Engine> rig(engine_with([&](CpuContext& used, const Gemm&) {
    context = &used;
    return false;
  }));
  multiply_zeros(rig.backend, 2, 2, 2);
  ASSERT_NE(context, nullptr);

  std::vector<Engine::Tensor> tensors;
  tensors.reserve(std::size(float_elements) + 1);
  for (const Element element : float_elements)
    tensors.push_back(rig.put(rig.random(83, 96) * (1.0 / 3), element));
  tensors.push_back(
      QuantizedMatrix(83, 96, 6, detail::ScaleForm::nested, rig.next_key()).upload(rig.backend));
  for (const Engine::Tensor& tensor : tensors) {
    SCOPED_TRACE(detail::name_of(tensor.element()));
    expect_bf16_block(*context, matrix_of(tensor), rig.get(tensor));
    expect_bf16_block(*context, matrix_of(tensor).transposed(), rig.get(tensor).transposed());
  }
}

}  // namespace
}  // namespace lathe::test
