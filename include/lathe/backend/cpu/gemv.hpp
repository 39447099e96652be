// GEMM with one row, as in generation. Each weight is used once, so packing would only add to the traffic.
#pragma once

#include <algorithm>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// sums += x · weights, for a block or a piece of the weights whose lines lie at `data`.
template <class Stored>
void add_vector_product(const CpuContext& context, float* sums, const float* x, const Stored* data,
                        Index stride, const SourceBlock& block) {
  context.vectorised([&]() LATHE_INLINE_LAMBDA {
    for (Index i = 0; i < block.count; ++i) {
      const Stored* line = data + i * stride;
      if (block.are_rows) {
        VectorLanes::each(block.length,
                          [line, to = sums + block.first_value, factor = x[block.first_line + i]](int n) {
                            to[n] += factor * float(line[n]);
                          });
      } else {
        sums[block.first_line + i] += VectorLanes::sum(
            block.length, [line, from = x + block.first_value](int k) { return from[k] * float(line[k]); });
      }
    }
  });
}

inline void add_vector_product(const CpuContext& context, float* sums, const float* x,
                               const SourceBlock& block) {
  const MatrixRef& lines = block.lines;
  if (lines.element == Element::f32)
    return add_vector_product(context, sums, x, reinterpret_cast<const float*>(lines.data), lines.row_stride,
                              block);
  if (lines.element == Element::bf16)
    return add_vector_product(context, sums, x, reinterpret_cast<const BFloat16*>(lines.data),
                              lines.row_stride, block);
  alignas(64) float wide[staged_lines * staged_length];
  block.for_each_piece([&](const SourceBlock& piece) {
    context.kernels.widen(piece.lines, piece.count, piece.length, wide, staged_length);
    add_vector_product<float>(context, sums, x, wide, staged_length, piece);
  });
}

inline void cpu_gemv(CpuContext& context, const Gemm& gemm) {
  const Index workers = workers_worth_waking(gemm.cols * gemm.depth());
  const Index part = round_up(ceil_div(gemm.cols, workers), 16);
  context.run_with_scratch(
      "lathe::gemv", ceil_div(gemm.cols, part), part + gemm.depth(), [&](Index task, float* sums) {
        const Index first = task * part;
        const Index cols = std::min(part, gemm.cols - first);
        float* const x = sums + part;
        std::fill_n(sums, cols, 0.0F);
        for (const GemmTerm& term : gemm.terms) {
          context.kernels.widen(term.left, 1, term.depth, x, 0);
          add_vector_product(context, sums, x, SourceBlock::of(term.right.from(0, first), term.depth, cols));
        }
        for (Index n = 0; n < cols; ++n)
          sums[n] = gemm.scale * sums[n] + (gemm.bias != nullptr ? gemm.bias[first + n] : 0);
        context.kernels.narrow(sums, 0, 1, cols, gemm.addend_at(0, first), gemm.out.from(0, first));
      });
}

}  // namespace lathe::detail
