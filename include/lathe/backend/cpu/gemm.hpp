// GEMM: packs and multiplies the blocks of each task.
//
// Each element is summed by one thread in one order, so the result does not depend on the thread count.
#pragma once

#include <algorithm>
#include <array>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/cpu/gemm_plan.hpp>
#include <lathe/backend/cpu/gemv.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

inline bool has_float_rows(const MatrixRef& left) {
  return left.element == Element::f32 && left.col_stride == 1;
}

/// One task's part of a GEMM.
class GemmTask {
 public:
  GemmTask(const Gemm& gemm, const GemmPlan& plan, const MatrixKernels& kernels, const GemmPart& part,
           float* scratch)
      : gemm_(gemm), plan_(plan), kernels_(kernels), part_(part), scratch_(scratch) {}

  static Index left_stride(const GemmPlan& plan) { return round_up(plan.block_depth, 32) + 16; }

  static Index scratch_floats(const GemmPlan& plan) {
    const Index copies = plan.copies_left ? Gemm::max_terms * plan.tasks.front().rows * left_stride(plan) : 0;
    return plan.block_depth * plan.block_cols + copies;
  }

  void run() const {
    Index begin = 0;
    do {  // once even at depth 0, for the bias and the addend
      multiply_depths(begin, std::min(begin + plan_.block_depth, plan_.total_depth));
      begin += plan_.block_depth;
    } while (begin < plan_.total_depth);
  }

 private:
  /// The terms lie side by side along the depth, so a block may take in the end of one and the start of the
  /// next.
  void multiply_depths(Index begin, Index end) const {
    std::array<LeftSlice, Gemm::max_terms> lefts;
    std::array<MatrixRef, Gemm::max_terms> rights;
    std::size_t slices = 0;
    Index term_begin = 0;
    for (const GemmTerm& term : gemm_.terms) {
      const Index first = std::max<Index>(begin - term_begin, 0);
      const Index depth = std::min(end - term_begin, term.depth) - first;
      term_begin += term.depth;
      if (depth <= 0) continue;
      lefts[slices] = left_slice(term.left.from(part_.row, first), depth, slices);
      rights[slices++] = term.right.from(first, 0);
    }

    const Panels panels = kernels_.panels(scratch_, end - begin);
    const Index col_end = part_.col + part_.cols;
    for (Index col = part_.col; col < col_end; col += plan_.block_cols) {
      const Index cols = std::min(plan_.block_cols, col_end - col);
      Panels next = panels;
      for (std::size_t i = 0; i < slices; ++i) {
        kernels_.pack(rights[i].from(0, col), lefts[i].depth, cols, next);
        next.data += lefts[i].depth * next.width;
      }
      const Index corner = part_.row * gemm_.out_stride + col;
      const float* addend = begin == 0 ? gemm_.addend : gemm_.out;
      kernels_.multiply({.rows = part_.rows,
                         .cols = cols,
                         .left = {lefts.data(), slices},
                         .right = panels,
                         .out = gemm_.out + corner,
                         .out_stride = gemm_.out_stride,
                         .addend = addend != nullptr ? addend + corner : nullptr,
                         .bias = begin == 0 && gemm_.bias != nullptr ? gemm_.bias + col : nullptr,
                         .scale = gemm_.scale});
    }
  }

  LeftSlice left_slice(const MatrixRef& left, Index depth, std::size_t slot) const {
    if (!plan_.copies_left)
      return {reinterpret_cast<const float*>(left.data), left.row_stride, left.col_stride, depth};
    // A single panel, as wide as the block is deep, is a row-major copy.
    const Index stride = left_stride(plan_);
    float* copy =
        scratch_ + plan_.block_depth * plan_.block_cols + static_cast<Index>(slot) * part_.rows * stride;
    kernels_.pack(left, part_.rows, depth, {copy, stride, 0});
    return {copy, stride, 1, depth};
  }

  const Gemm& gemm_;
  const GemmPlan& plan_;
  const MatrixKernels& kernels_;
  const GemmPart& part_;
  float* scratch_;
};

inline void cpu_gemm(CpuContext& context, const Gemm& gemm) {
  if (gemm.rows == 0 || gemm.cols == 0) return;
  const auto in_place = [](const GemmTerm& term) { return has_float_rows(term.left); };
  if (gemm.rows == 1 && std::all_of(gemm.terms.begin(), gemm.terms.end(), in_place))
    return cpu_gemv(context, gemm);

  const GemmPlan plan = plan_gemm(gemm, context.kernels, context.cache_bytes);
  context.run_with_scratch("lathe::gemm", std::ssize(plan.tasks), GemmTask::scratch_floats(plan),
                           [&](Index task, float* scratch) {
                             GemmTask(gemm, plan, context.kernels, plan.tasks[task], scratch).run();
                           });
}

}  // namespace lathe::detail
