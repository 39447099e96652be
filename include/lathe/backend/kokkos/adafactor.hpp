// Adafactor's update. It reads the gradient three times, so as never to hold the update itself: for the
// averages of rows and columns, for the update's size, and to move the weight.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include <lathe/backend/kokkos/elementwise.hpp>
#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/gradient_norm.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/kokkos/result.hpp>

namespace lathe::detail {

/// On M matrices of R rows and C columns. A matrix's rows are summed in G groups.
struct AdafactorCall {
  static constexpr Index band = 256;  // of columns that are averaged together

  const float* gradient;  // (M, R, C)
  float* rows;            // (M, R), or null for a vector
  float* cols;            // (M, C)
  float* group_sums;      // (M, G, C) of squares
  float* col_factors;     // (M, C): √(mean of `rows` / cols)
  Index height, width, groups, group_rows;
  Clipping clipping;
  AdafactorStep step;

  LATHE_KERNEL float averaged(float old, float squares, Index count) const {
    return old * step.memory + step.rate * (squares / static_cast<float>(count) + step.epsilon);
  }

  /// A row of the update, before its size is limited.
  struct Direction {
    const float *gradient, *col_factors;
    float clip, row_factor;

    // In this order, since the two factors of a gradient of zero may overflow together.
    LATHE_KERNEL float operator()(int c) const { return gradient[c] * clip * col_factors[c] * row_factor; }
  };

  LATHE_KERNEL Direction direction(Index row) const {
    return {gradient + row * width, col_factors + row / height * width, clipping.factor(),
            rows != nullptr ? 1 / fast_sqrt(rows[row]) : 1};
  }
};

struct AdafactorRows {
  AdafactorCall call;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index group, const Lanes& lanes) const {
    if (call.clipping.skips_step()) return;
    const float clip = call.clipping.factor();
    float* sums = call.group_sums + group * call.width;
    lanes.each(call.width, [&](int c) { sums[c] = 0; });
    const Index first = group % call.groups * call.group_rows;
    for (Index own_row = first; own_row < first + call.group_rows && own_row < call.height; ++own_row) {
      const Index row = group / call.groups * call.height + own_row;
      const float* from = call.gradient + row * call.width;
      const auto square = [&](int c) { return (from[c] * clip) * (from[c] * clip); };
      lanes.each(call.width, [&](int c) { sums[c] += square(c); });
      if (call.rows == nullptr) continue;
      const float total = lanes.sum(call.width, square);
      lanes.once([&] { call.rows[row] = call.averaged(call.rows[row], total, call.width); });
    }
  }
};

/// What a shard of one matrix adds to the sums of all ranks.
struct AdafactorShare {
  AdafactorCall call;
  float* totals;  // (C + 1): each column's squares, and then the sum of `rows`

  template <class Lanes>
  LATHE_KERNEL void operator()(Index task, const Lanes& lanes) const {
    if (call.clipping.skips_step()) return;
    const Index first = task * AdafactorCall::band;
    const Index count = call.width - first < AdafactorCall::band ? call.width - first : AdafactorCall::band;
    for (Index group = 0; group < call.groups; ++group)
      lanes.each(count, [&](int c) { totals[first + c] += call.group_sums[group * call.width + first + c]; });
    if (task > 0) return;
    const double rows = long_sum(lanes, call.rows, call.height);
    lanes.once([&] { totals[call.width] = static_cast<float>(rows); });
  }
};

struct AdafactorCols {
  AdafactorCall call;
  Index bands;             // in a matrix
  const float* row_total;  // of a sharded matrix, and otherwise null

  template <class Lanes>
  LATHE_KERNEL void operator()(Index task, const Lanes& lanes) const {
    if (call.clipping.skips_step()) return;
    const Index matrix = task / bands, first = task % bands * AdafactorCall::band;
    const Index count = call.width - first < AdafactorCall::band ? call.width - first : AdafactorCall::band;
    const double row_mean = row_total != nullptr ? double{*row_total} / call.height
                            : call.rows != nullptr
                                ? long_sum(lanes, call.rows + matrix * call.height, call.height) / call.height
                                : 1;
    const float root = fast_sqrt(static_cast<float>(row_mean));

    float* sums = call.group_sums + matrix * call.groups * call.width + first;
    for (Index group = 1; group < call.groups; ++group)
      lanes.each(count, [&](int c) { sums[c] += sums[group * call.width + c]; });
    const Index at = matrix * call.width + first;
    lanes.each(count, [&](int c) {
      const float average = call.averaged(call.cols[at + c], sums[c], call.height);
      call.cols[at + c] = average;
      call.col_factors[at + c] = root / fast_sqrt(average);
    });
  }
};

struct AdafactorSize {
  AdafactorCall call;
  float* squares;  // (M, R): each row's of the update

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    float total = 0;
    if (!call.clipping.skips_step()) {
      const AdafactorCall::Direction update = call.direction(row);
      total = lanes.sum(call.width, [&](int c) { return update(c) * update(c); });
    }
    lanes.once([&] { squares[row] = total; });
  }
};

struct AdafactorMove {
  AdafactorCall call;
  float* weight;
  const float* update_norm;
  float max_update_norm;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    if (call.clipping.skips_step()) return;
    const AdafactorCall::Direction update = call.direction(row);
    const float size =
        call.step.step_size * (*update_norm > max_update_norm ? max_update_norm / *update_norm : 1);
    float* to = weight + row * call.width;
    lanes.each(call.width, [&](int c) { to[c] = to[c] * call.step.decay - size * update(c); });
  }
};

/// Leaves the state as it was if `norm` is not finite. The weight's shape counts, and not the gradient's.
template <KernelEngine E>
AdafactorState<DenseTensor> adafactor_update(const E& engine, const AdafactorStep& step,
                                             AdafactorState<DenseTensor> state, const DenseTensor& gradient,
                                             const DenseTensor& norm,
                                             const AdafactorShard<DenseTensor>& shard = {}) {
  const Index elements = gradient.shape().elements();
  make_writable(engine, state.weight, "Adafactor: the weight must have the gradient's size", elements);
  const bool is_shard = static_cast<bool>(shard.sum_over_ranks);
  if (elements == 0 && !is_shard) return state;
  const auto sizes = state.weight.shape().sizes();
  const Index all_rows = state.weight.rows(), width = state.weight.cols();
  const Index height = sizes.size() > 1 ? sizes[sizes.size() - 2] : 1;
  const Index matrices = sizes.size() > 2 ? all_rows / height : 1;
  if (sizes.size() > 1)
    make_writable(engine, state.rows, "Adafactor: each row must have an average", all_rows);
  make_writable(engine, state.cols, "Adafactor: each column must have an average", matrices * width);

  constexpr Index max_groups = 64;
  const Index group_rows = std::max<Index>(32, ceil_div(height, max_groups));
  const Index groups = ceil_div(height, group_rows), bands = ceil_div(width, AdafactorCall::band);
  const DenseTensor group_sums = empty<float>(engine, {matrices, groups, width});
  const DenseTensor col_factors = empty<float>(engine, {matrices, width});
  const DenseTensor squares = empty<float>(engine, {all_rows});
  const AdafactorCall call{.gradient = gradient.data<float>(),
                           .rows = sizes.size() > 1 ? state.rows.data<float>() : nullptr,
                           .cols = state.cols.data<float>(),
                           .group_sums = group_sums.data<float>(),
                           .col_factors = col_factors.data<float>(),
                           .height = height,
                           .width = width,
                           .groups = groups,
                           .group_rows = group_rows,
                           .clipping = {norm.data<float>(), step.max_norm, step.unscale},
                           .step = step};
  engine.launch("lathe::adafactor_rows", {matrices * groups, group_rows * width}, AdafactorRows{call});
  const Extent by_bands{matrices * bands, groups * AdafactorCall::band + height};
  if (is_shard && sizes.size() == 2) {
    DenseTensor totals = zeros(engine, Element::f32, {width + 1});
    engine.launch("lathe::adafactor_share", by_bands, AdafactorShare{call, totals.data<float>()});
    totals = shard.sum_over_ranks(std::move(totals));
    AdafactorCall whole = call;  // as one group
    whole.group_sums = totals.data<float>();
    whole.groups = 1;
    whole.height = shard.whole.rows();
    engine.launch("lathe::adafactor_cols", by_bands, AdafactorCols{whole, bands, whole.group_sums + width});
  } else {
    engine.launch("lathe::adafactor_cols", by_bands, AdafactorCols{call, bands, nullptr});
  }
  engine.launch("lathe::adafactor_size", {all_rows, width}, AdafactorSize{call, squares.data<float>()});
  DenseTensor update_norm = root_of_sum(engine, squares);
  if (is_shard)
    update_norm =
        root_of_sum(engine, shard.sum_over_ranks(multiply_add(engine, update_norm, update_norm, {})));
  const auto all_elements = static_cast<double>(is_shard ? shard.whole.elements() : elements);
  const auto max_update_norm = static_cast<float>(step.max_rms * std::sqrt(all_elements));
  engine.launch("lathe::adafactor", {all_rows, 2 * width},
                AdafactorMove{call, state.weight.data<float>(), update_norm.data<float>(), max_update_norm});
  return state;
}

}  // namespace lathe::detail
