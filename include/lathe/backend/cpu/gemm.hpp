// GEMM: packs and multiplies the blocks of each task.
//
// Each element is summed by one thread in one order, so the result does not depend on the thread count.
#pragma once

#include <algorithm>
#include <array>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/cpu/gemm_plan.hpp>
#include <lathe/backend/cpu/gemv.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// One task's part of a GEMM.
class GemmTask {
 public:
  GemmTask(const Gemm& gemm, const GemmPlan& plan, const MatrixKernels& kernels, const GemmPart& part,
           float* scratch)
      : gemm_(gemm),
        plan_(plan),
        kernels_(kernels),
        part_(part),
        panels_(scratch),
        lefts_(panels_ + plan.panel_floats),
        sums_(lefts_ + Gemm::max_terms * plan.left_floats) {}

  static Index scratch_floats(const GemmPlan& plan) {
    return plan.panel_floats + Gemm::max_terms * plan.left_floats + plan.sum_floats;
  }

  void run() const {
    Index begin = 0;
    do {  // once even at depth 0, for the bias and the addend
      multiply(depth_block(begin));
      begin += plan_.block_depth;
    } while (begin < plan_.total_depth);
  }

 private:
  /// The terms lie side by side along the depth, so a block may take in the end of one and the start of the
  /// next.
  struct DepthBlock {
    bool is_first, is_last;
    std::array<GemmTerm, Gemm::max_terms> terms{};
    std::size_t count = 0;
    Index words = 0;
  };
  using Slices = std::array<LeftSlice, Gemm::max_terms>;

  DepthBlock depth_block(Index begin) const {
    const Index end = begin + plan_.block_depth;
    DepthBlock block{begin == 0, end >= plan_.total_depth};
    Index term_begin = 0;
    for (const GemmTerm& term : gemm_.terms) {
      const Index first = std::max<Index>(begin - term_begin, 0);
      const Index depth = std::min(end - term_begin, term.depth) - first;
      term_begin += term.depth;
      if (depth <= 0) continue;
      block.terms[block.count++] = {term.left.from(part_.row, first), term.right.from(first, 0), depth};
      block.words += kernels_.words(depth);
    }
    return block;
  }

  void multiply(const DepthBlock& block) const {
    Slices copies;
    for (std::size_t i = 0; plan_.copies_left && i < block.count; ++i)
      copies[i] = kernels_.copy_left(block.terms[i].left, part_.rows, block.terms[i].depth, left_room(i));

    const Index col_end = part_.col + part_.cols;
    for (Index col = part_.col; col < col_end; col += plan_.block_cols) {
      const Index cols = std::min(plan_.block_cols, col_end - col);
      const Panels panels = pack(block, col, cols);
      for (Index row = 0; row < part_.rows; row += plan_.sweep_rows) {
        const Index rows = std::min(plan_.sweep_rows, part_.rows - row);
        Slices lefts;
        for (std::size_t i = 0; i < block.count; ++i) {
          const GemmTerm& term = block.terms[i];
          lefts[i] = plan_.copies_left
                         ? copies[i].from(row, 0)
                         : kernels_.left_side(term.left.from(row, 0), rows, term.depth, left_room(i));
        }
        kernels_.multiply({rows, cols, {lefts.data(), block.count}, panels, destination(block, row, col)});
      }
    }
  }

  Panels pack(const DepthBlock& block, Index col, Index cols) const {
    const Panels panels = kernels_.panels(panels_, block.words);
    Panels next = panels;
    for (const GemmTerm& term : std::span(block.terms).first(block.count)) {
      kernels_.pack(term.right.from(0, col), term.depth, cols, next);
      next.data += kernels_.words(term.depth) * next.width;
    }
    return panels;
  }

  /// An fp32 result is summed in its place. A narrower one is summed to one side, and rounded at the end.
  Destination destination(const DepthBlock& block, Index row, Index col) const {
    Destination to{.out = gemm_.out.from(part_.row + row, col),
                   .addend = gemm_.addend_at(part_.row + row, col),
                   .bias = block.is_first && gemm_.bias != nullptr ? gemm_.bias + col : nullptr,
                   .scale = gemm_.scale};
    if (plan_.sum_floats == 0) {
      if (!block.is_first) to.addend = to.out.data;
      return to;
    }
    float* const sums = sums_ + row * plan_.block_cols + col - part_.col;
    to.carried = block.is_first ? nullptr : sums;
    to.carried_stride = plan_.block_cols;
    if (!block.is_last) {
      to.out = output_to(sums, plan_.block_cols);
      to.addend = nullptr;
    }
    return to;
  }

  float* left_room(std::size_t term) const { return lefts_ + static_cast<Index>(term) * plan_.left_floats; }

  const Gemm& gemm_;
  const GemmPlan& plan_;
  const MatrixKernels& kernels_;
  const GemmPart& part_;
  float *panels_, *lefts_, *sums_;
};

inline void cpu_gemm(CpuContext& context, const Gemm& gemm) {
  if (gemm.rows == 0 || gemm.cols == 0) return;
  if (context.vendor_gemm && context.vendor_gemm(context, gemm)) return;
  const auto is_contiguous = [](const GemmTerm& term) { return term.left.col_stride == 1; };
  if (gemm.rows == 1 && std::ranges::all_of(gemm.terms, is_contiguous)) return cpu_gemv(context, gemm);

  const GemmPlan plan = plan_gemm(gemm, context.kernels, context.cache_bytes);
  context.run_with_scratch(gemm.label, std::ssize(plan.tasks), GemmTask::scratch_floats(plan),
                           [&](Index task, float* scratch) {
                             GemmTask(gemm, plan, context.kernels, plan.tasks[task], scratch).run();
                           });
}

}  // namespace lathe::detail
