// GEMM with one row, as in generation. Each weight is used once, so packing would only add to the traffic.
#pragma once

#include <algorithm>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// sums += x · weights, for the (depth, cols) block at the corner of `weights`.
template <class Stored>
LATHE_INLINE void add_vector_product(float* sums, const float* x, const MatrixRef& weights, Index depth,
                                     Index cols) {
  const auto* data = reinterpret_cast<const Stored*>(weights.data);
  if (weights.col_stride == 1) {
    for (Index k = 0; k < depth; ++k) {
      const Stored* row = data + k * weights.row_stride;
      VectorLanes::each(cols, [&, factor = x[k]](int n) { sums[n] += factor * float(row[n]); });
    }
  } else {
    for (Index n = 0; n < cols; ++n) {
      const Stored* column = data + n * weights.col_stride;
      sums[n] += VectorLanes::sum(depth, [&](int k) { return x[k] * float(column[k]); });
    }
  }
}

inline void cpu_gemv(CpuContext& context, const Gemm& gemm) {
  const Index workers = workers_worth_waking(gemm.cols * gemm.terms.front().depth);
  const Index part = round_up(ceil_div(gemm.cols, workers), 16);
  context.run_with_scratch("lathe::gemv", ceil_div(gemm.cols, part), part, [&](Index task, float* sums) {
    const Index first = task * part;
    const Index cols = std::min(part, gemm.cols - first);
    std::fill_n(sums, cols, 0.0F);
    for (const GemmTerm& term : gemm.terms) {
      const auto* x = reinterpret_cast<const float*>(term.left.data);
      const MatrixRef weights = term.right.from(0, first);
      with_weight_scalar(weights.element, [&]<class Stored>(Stored) {
        context.vectorised([&] { add_vector_product<Stored>(sums, x, weights, term.depth, cols); });
      });
    }
    for (Index n = first; n < first + cols; ++n) {
      gemm.out[n] = gemm.scale * sums[n - first] + (gemm.bias != nullptr ? gemm.bias[n] : 0) +
                    (gemm.addend != nullptr ? gemm.addend[n] : 0);
    }
  });
}

}  // namespace lathe::detail
