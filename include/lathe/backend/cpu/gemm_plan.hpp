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
  Index sweep_rows = 0;                   // rows between conversions of the left side
  std::vector<GemmPart> tasks{};          // none is larger than the first

  // A task's scratch: the right side's panels, each term's left side, and a 16-bit result's fp32 sums.
  Index panel_floats = 0, left_floats = 0, sum_floats = 0;
};

/// The size of part whose grid ends soonest. Parts that share columns each pack them, and parts that share
/// rows each read or copy them.
inline GemmPart best_part(const Gemm& gemm, const MatrixKernels& kernels, bool copies_left, Index max_rows,
                          Index workers) {
  constexpr Index packing_cost = 16, reading_cost = 8;  // of one value, in multiply-adds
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

/// Cuts each part into tasks of at most `max_cols`. If they `taper`, they narrow towards the part's end, so
/// that the threads finish together even when one core is slower than another.
inline std::vector<GemmPart> cut_into_tasks(const Gemm& gemm, GemmPart part, Index max_cols, Index panel,
                                            bool taper) {
  std::vector<GemmPart> tasks;
  tasks.reserve(32);
  for (Index row = 0; row < gemm.rows; row += part.rows) {
    for (Index first = 0; first < gemm.cols; first += part.cols) {
      const Index end = std::min(first + part.cols, gemm.cols);
      for (Index col = first; col < end; col += tasks.back().cols) {
        const Index share = taper ? round_up(ceil_div(end - col, 2), panel) : max_cols;
        tasks.push_back(
            {row, std::min(part.rows, gemm.rows - row), col, std::min({max_cols, share, end - col})});
      }
    }
  }
  return tasks;
}

inline GemmPlan plan_gemm(const Gemm& gemm, const MatrixKernels& kernels, Index cache_bytes) {
  constexpr Index max_words = 640, max_scattered_words = 128;
  constexpr Index max_copied_rows = 384, max_summed_rows = 1024;
  constexpr Index converted_strips = 4, converted_columns = 192;  // of a left side that is not copied whole
  GemmPlan plan{.total_depth = gemm.depth()};
  bool is_scattered = false, is_in_place = true;
  for (const GemmTerm& term : gemm.terms) {
    is_scattered |= term.left.col_stride != 1;
    is_in_place &= kernels.reads_in_place(term.left, term.depth);
  }
  // A transposed left side is copied, unless only one panel will use it, as in LoRA's gradients. It is then
  // read in place, in blocks shallow enough for its scattered lines to stay in cache.
  const Index panel = kernels.tile_cols;
  plan.copies_left = is_scattered && gemm.cols > panel;
  const Index word_limit = is_scattered && !plan.copies_left ? max_scattered_words : max_words;
  plan.block_depth =
      round_up(even_piece(plan.total_depth, word_limit * kernels.word_depth), 16 * kernels.word_depth);
  const Index words = kernels.words(plan.block_depth);

  const bool keeps_sums = gemm.out.element != Element::f32 && plan.block_depth < plan.total_depth;
  const Index max_rows = plan.copies_left ? max_copied_rows : keeps_sums ? max_summed_rows : gemm.rows;
  const Index workers = workers_worth_waking(gemm.rows * gemm.cols * plan.total_depth);
  const GemmPart part = best_part(gemm, kernels, plan.copies_left, max_rows, workers);
  const Index max_panels = std::max<Index>(1, cache_bytes / 2 / (words * panel * Index{sizeof(float)}));
  plan.block_cols = even_piece(part.cols / panel, max_panels) * panel;

  // With no copy to share, narrow tasks cost little.
  const Index max_cols = plan.copies_left && !keeps_sums ? part.cols : plan.block_cols;
  plan.tasks = cut_into_tasks(gemm, part, max_cols, panel, !plan.copies_left && workers > 1);

  plan.sweep_rows = is_in_place || plan.copies_left ? part.rows
                    : is_scattered                  ? converted_columns
                                                    : converted_strips * kernels.tile_rows;
  plan.panel_floats = (words + 1) * plan.block_cols;  // a word more, as each of two terms may round up
  if (plan.copies_left || !is_in_place) {
    plan.left_floats = plan.sweep_rows * skewed_stride(words);
    if (is_scattered) plan.left_floats = std::max(plan.left_floats, words * skewed_stride(plan.sweep_rows));
  }
  if (keeps_sums) plan.sum_floats = part.rows * plan.block_cols;
  return plan;
}

}  // namespace lathe::detail
