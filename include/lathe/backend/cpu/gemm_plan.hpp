// How a GEMM is cut: into tasks for the threads, and each task into blocks that fit the cache.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/block.hpp>
#include <lathe/backend/cpu/workers.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// A rectangle of the result.
struct GemmPart {
  Index row = 0, rows = 0, col = 0, cols = 0;
};

struct GemmPlan {
  Index total_depth = 0;
  Index block_depth = 0, block_cols = 0;  // what is packed at once
  bool copies_left = false;               // into fp32 rows
  std::vector<GemmPart> tasks{};          // none is taller than the first
};

/// The size of part whose grid ends soonest. Parts that share columns each pack them, and parts that share
/// rows each read or copy them.
inline GemmPart best_part(const Gemm& gemm, const MatrixKernels& kernels, bool copies_left, Index workers) {
  constexpr Index max_copied_rows = 384;
  constexpr Index packing_cost = 20, reading_cost = 3;  // of one value, in multiply-adds
  const Index row_cost = copies_left ? packing_cost : reading_cost;
  const Index min_row_parts = copies_left ? ceil_div(gemm.rows, max_copied_rows) : 1;

  GemmPart best;
  Index least_time = std::numeric_limits<Index>::max();
  for (Index col_parts = 1; col_parts <= workers; ++col_parts) {
    const Index row_parts = round_up(min_row_parts, workers / col_parts);
    const Index rows = round_up(ceil_div(gemm.rows, row_parts), kernels.tile_rows);
    const Index cols = round_up(ceil_div(gemm.cols, col_parts), kernels.tile_cols);
    const Index rounds = ceil_div(ceil_div(gemm.rows, rows) * ceil_div(gemm.cols, cols), workers);
    if (const Index time = rounds * (rows * cols + packing_cost * cols + row_cost * rows);
        time < least_time) {
      least_time = time;
      best = {.rows = rows, .cols = cols};
    }
  }
  return best;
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

  const Index workers = workers_worth_waking(gemm.rows * gemm.cols * plan.total_depth);
  const GemmPart part = best_part(gemm, kernels, plan.copies_left, workers);
  const Index panel = kernels.tile_cols;
  const Index max_panels =
      std::max<Index>(1, cache_bytes / 2 / (plan.block_depth * panel * Index{sizeof(float)}));
  plan.block_cols = even_piece(part.cols / panel, max_panels) * panel;

  // With no copy to share, narrow tasks cost little. They narrow towards the end, so that the threads finish
  // together even when one core is slower than another.
  Index panels_left = ceil_div(gemm.rows, part.rows) * ceil_div(gemm.cols, panel);
  for (Index row = 0; row < gemm.rows; row += part.rows) {
    for (Index col = 0; col < gemm.cols; col += plan.tasks.back().cols) {
      const Index share = workers == 1 ? plan.block_cols : ceil_div(panels_left, 2 * workers) * panel;
      const Index cols =
          std::min(plan.copies_left ? part.cols : std::min(plan.block_cols, share), gemm.cols - col);
      plan.tasks.push_back({row, std::min(part.rows, gemm.rows - row), col, cols});
      panels_left -= ceil_div(cols, panel);
    }
  }
  return plan;
}

}  // namespace lathe::detail
