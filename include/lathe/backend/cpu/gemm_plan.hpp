// How a GEMM is cut: into tasks for the threads, and each task into blocks that fit the cache.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/kernels.hpp>
#include <lathe/backend/cpu/workers.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// A rectangle of the result.
struct GemmPart {
  Index row = 0, rows = 0, col = 0, cols = 0;
};

struct GemmPlan {
  Index total_depth = 0;
  Index block_depth = 0, block_cols = 0;  // what is packed at once
  bool copies_left = false;               // transposes a task's part of it, once for each block of the depth
  Index sweep_rows = 0;                   // rows between conversions of the left side and of the result
  std::vector<GemmPart> tasks{};          // none is larger than the first

  // A task's scratch: the right side's panels, each term's left side, and a 16-bit result's fp32 sums.
  Index panel_floats = 0, left_floats = 0, sum_floats = 0;
  Index sum_stride = 0;
};

/// The size of part whose grid ends soonest. Parts that share columns each pack them, and parts that share
/// rows each read or copy them.
inline GemmPart best_part(const Gemm& gemm, const MatrixKernels& kernels, bool copies_left, Index max_rows,
                          Index workers) {
  constexpr Index packing_cost = 20, reading_cost = 3;  // of one value, in multiply-adds
  const Index row_cost = copies_left ? packing_cost : reading_cost;

  GemmPart best;
  Index least_time = std::numeric_limits<Index>::max();
  for (Index col_parts = 1; col_parts <= workers; ++col_parts) {
    const Index row_parts = round_up(ceil_div(gemm.rows, max_rows), workers / col_parts);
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

/// Tasks of at most `widest`. If they `taper`, they narrow towards the end, so that the threads finish
/// together even when one core is slower than another.
inline std::vector<GemmPart> cut_into_tasks(const Gemm& gemm, GemmPart widest, Index panel, Index workers,
                                            bool taper) {
  std::vector<GemmPart> tasks;
  Index panels_left = ceil_div(gemm.rows, widest.rows) * ceil_div(gemm.cols, panel);
  for (Index row = 0; row < gemm.rows; row += widest.rows) {
    for (Index col = 0; col < gemm.cols; col += tasks.back().cols) {
      const Index share = taper ? ceil_div(panels_left, 2 * workers) * panel : widest.cols;
      const Index cols = std::min({widest.cols, share, gemm.cols - col});
      tasks.push_back({row, std::min(widest.rows, gemm.rows - row), col, cols});
      panels_left -= ceil_div(cols, panel);
    }
  }
  return tasks;
}

inline GemmPlan plan_gemm(const Gemm& gemm, const MatrixKernels& kernels, Index cache_bytes) {
  constexpr Index max_words = 640, max_scattered_words = 128;
  constexpr Index max_copied_rows = 384, max_summed_rows = 1024;
  GemmPlan plan{.total_depth = gemm.depth()};
  bool is_scattered = false, is_in_place = true;
  for (const GemmTerm& term : gemm.terms) {
    is_scattered |= term.left.col_stride != 1;
    is_in_place &= kernels.reads_in_place(term.left, term.depth);
  }
  // A transposed left side is copied, unless only one panel will use it, as in LoRA's gradients. It is then
  // read in place, in blocks shallow enough for its scattered lines to stay in cache.
  const Index panel = kernels.tile_cols;
  plan.copies_left = is_scattered && (gemm.cols > panel || !is_in_place);
  const Index word_limit = is_scattered && !plan.copies_left ? max_scattered_words : max_words;
  plan.block_depth =
      round_up(even_piece(plan.total_depth, word_limit * kernels.word_depth), 16 * kernels.word_depth);
  const Index words = kernels.words(plan.block_depth);

  const bool is_narrow = gemm.out.element != Element::f32;
  const bool keeps_sums = is_narrow && plan.block_depth < plan.total_depth;
  const Index max_rows = plan.copies_left ? max_copied_rows : keeps_sums ? max_summed_rows : gemm.rows;
  const Index workers = workers_worth_waking(gemm.rows * gemm.cols * plan.total_depth);
  GemmPart part = best_part(gemm, kernels, plan.copies_left, max_rows, workers);
  const Index max_panels = std::max<Index>(1, cache_bytes / 2 / (words * panel * Index{sizeof(float)}));
  plan.block_cols = even_piece(part.cols / panel, max_panels) * panel;

  // With no copy to share, narrow tasks cost little.
  if (!plan.copies_left || keeps_sums) part.cols = plan.block_cols;
  plan.tasks = cut_into_tasks(gemm, part, panel, workers, !plan.copies_left && workers > 1);

  plan.sweep_rows = is_narrow || !(is_in_place || plan.copies_left) ? kernels.tile_rows : part.rows;
  plan.panel_floats = (words + 1) * plan.block_cols;  // a word more, as each of two terms may round up
  if (plan.copies_left || !is_in_place)
    plan.left_floats = (plan.copies_left ? part.rows : plan.sweep_rows) * skewed_stride(words);
  plan.sum_stride = plan.block_cols;
  if (is_narrow) plan.sum_floats = (keeps_sums ? part.rows : plan.sweep_rows) * plan.sum_stride;
  return plan;
}

}  // namespace lathe::detail
