// GEMM: cuts the result among threads, and each part into blocks that fit the cache.
//
// Each element is summed by one thread in one order, so the result does not depend on the thread count.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/cpu/gemv.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

struct GemmPlan {
  Index task_rows = 0, task_cols = 0;     // one task's part of the result
  Index block_depth = 0, block_cols = 0;  // what is packed at once
  Index total_depth = 0;
  bool copies_left = false;  // into fp32 rows
};

inline bool has_float_rows(const MatrixRef& left) {
  return left.element == Element::f32 && left.col_stride == 1;
}

/// Takes the grid of tasks that ends soonest. Tasks that share columns each pack them, and tasks that share
/// rows each read or copy them.
inline void choose_tasks(GemmPlan& plan, const Gemm& gemm, const MatrixKernels& kernels, Index workers) {
  constexpr Index max_copied_rows = 384;
  constexpr Index packing_cost = 20, reading_cost = 3;  // of one value, in multiply-adds
  const Index row_cost = plan.copies_left ? packing_cost : reading_cost;
  const Index min_row_parts = plan.copies_left ? ceil_div(gemm.rows, max_copied_rows) : 1;

  Index least_time = std::numeric_limits<Index>::max();
  for (Index col_parts = 1; col_parts <= workers; ++col_parts) {
    const Index row_parts = round_up(min_row_parts, workers / col_parts);
    const Index rows = round_up(ceil_div(gemm.rows, row_parts), kernels.tile_rows);
    const Index cols = round_up(ceil_div(gemm.cols, col_parts), kernels.tile_cols);
    const Index rounds = ceil_div(ceil_div(gemm.rows, rows) * ceil_div(gemm.cols, cols), workers);
    if (const Index time = rounds * (rows * cols + packing_cost * cols + row_cost * rows);
        time < least_time) {
      least_time = time;
      plan.task_rows = rows;
      plan.task_cols = cols;
    }
  }
}

inline GemmPlan plan_gemm(const Gemm& gemm, const MatrixKernels& kernels, Index cache_bytes) {
  // A transposed left side is copied, unless only one panel will use it, as in LoRA's gradients. It is then
  // read in place, in blocks shallow enough for its scattered lines to stay in cache.
  constexpr Index max_depth = 640, max_scattered_depth = 128;
  GemmPlan plan;
  bool is_scattered = false;
  for (const GemmTerm& term : gemm.terms) {
    plan.total_depth += term.depth;
    is_scattered |= term.left.col_stride != 1;
    plan.copies_left |= term.left.element != Element::f32;
  }
  plan.copies_left |= is_scattered && gemm.cols > kernels.tile_cols;
  plan.block_depth = round_up(
      even_piece(plan.total_depth, is_scattered && !plan.copies_left ? max_scattered_depth : max_depth), 16);
  choose_tasks(plan, gemm, kernels, workers_worth_waking(gemm.rows * gemm.cols * plan.total_depth));

  const Index panel_bytes = plan.block_depth * kernels.tile_cols * Index{sizeof(float)};
  const Index max_panels = std::max<Index>(1, cache_bytes / 2 / panel_bytes);
  plan.block_cols = even_piece(plan.task_cols / kernels.tile_cols, max_panels) * kernels.tile_cols;
  // With no copy to share, each block can be a task at no cost, and a faster core can take more of them.
  if (!plan.copies_left) plan.task_cols = plan.block_cols;
  return plan;
}

/// One task's part of a GEMM.
class GemmTask {
 public:
  GemmTask(const Gemm& gemm, const GemmPlan& plan, const MatrixKernels& kernels, Index task, float* scratch)
      : gemm_(gemm),
        plan_(plan),
        kernels_(kernels),
        row_(task / ceil_div(gemm.cols, plan.task_cols) * plan.task_rows),
        col_(task % ceil_div(gemm.cols, plan.task_cols) * plan.task_cols),
        rows_(std::min(plan.task_rows, gemm.rows - row_)),
        scratch_(scratch) {}

  static Index left_stride(const GemmPlan& plan) { return round_up(plan.block_depth, 32) + 16; }

  static Index scratch_floats(const GemmPlan& plan) {
    const Index copies = plan.copies_left ? Gemm::max_terms * plan.task_rows * left_stride(plan) : 0;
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
      lefts[slices] = left_slice(term.left.from(row_, first), depth, slices);
      rights[slices++] = term.right.from(first, 0);
    }

    const Panels panels = kernels_.panels(scratch_, end - begin);
    const Index col_end = std::min(col_ + plan_.task_cols, gemm_.cols);
    for (Index col = col_; col < col_end; col += plan_.block_cols) {
      const Index cols = std::min(plan_.block_cols, col_end - col);
      Panels next = panels;
      for (std::size_t i = 0; i < slices; ++i) {
        kernels_.pack(rights[i].from(0, col), lefts[i].depth, cols, next);
        next.data += lefts[i].depth * next.width;
      }
      const Index corner = row_ * gemm_.out_stride + col;
      const float* addend = begin == 0 ? gemm_.addend : gemm_.out;
      kernels_.multiply({.rows = rows_,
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
    float* copy = scratch_ + plan_.block_depth * plan_.block_cols + static_cast<Index>(slot) * rows_ * stride;
    kernels_.pack(left, rows_, depth, {copy, stride, 0});
    return {copy, stride, 1, depth};
  }

  const Gemm& gemm_;
  const GemmPlan& plan_;
  const MatrixKernels& kernels_;
  Index row_, col_, rows_;
  float* scratch_;
};

inline void cpu_gemm(CpuContext& context, const Gemm& gemm) {
  if (gemm.rows == 0 || gemm.cols == 0) return;
  const auto in_place = [](const GemmTerm& term) { return has_float_rows(term.left); };
  if (gemm.rows == 1 && std::all_of(gemm.terms.begin(), gemm.terms.end(), in_place))
    return cpu_gemv(context, gemm);

  const GemmPlan plan = plan_gemm(gemm, context.kernels, context.cache_bytes);
  const Index tasks = ceil_div(gemm.rows, plan.task_rows) * ceil_div(gemm.cols, plan.task_cols);
  context.run_with_scratch(
      "lathe::gemm", tasks, GemmTask::scratch_floats(plan),
      [&](Index task, float* scratch) { GemmTask(gemm, plan, context.kernels, task, scratch).run(); });
}

}  // namespace lathe::detail
