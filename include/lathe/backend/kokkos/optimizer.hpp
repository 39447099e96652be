// The gradient norm, and AdamW with clipping folded in: gradients are read twice and never rewritten.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

/// One of several tensors whose flat rows are numbered through.
struct FlatPiece {
  const float* data;
  Index elements, first_row;
};

struct SumSquares {
  float* parts;  // one for each flat row
  const FlatPiece* pieces;
  Index piece_count;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    Index found = 0;  // the last piece that starts at or before the row
    for (Index end = piece_count; end - found > 1;) {
      const Index middle = (found + end) / 2;
      (pieces[middle].first_row <= row ? found : end) = middle;
    }
    const Index own_row = row - pieces[found].first_row;
    const float* from = pieces[found].data + own_row * flat_row;
    const float total =
        lanes.sum(flat_width(own_row, pieces[found].elements), [&](int i) { return from[i] * from[i]; });
    lanes.once([&] { parts[row] = total; });
  }
};

struct RootOfSum {
  float* norm;
  const float* parts;
  Index count;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index /*row*/, const Lanes& lanes) const {
    double total = 0;
    for (Index block = 0; block * flat_row < count; ++block) {
      total += lanes.sum(flat_width(block, count), [&](int i) { return parts[block * flat_row + i]; });
    }
    lanes.once([&] { *norm = float(Kokkos::sqrt(total)); });
  }
};

struct AdamWUpdate {
  float *weight, *mean, *variance;
  const float* gradient;
  const float* norm;  // of all gradients together
  Index elements;
  AdamWStep step;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    if (!Kokkos::isfinite(*norm)) return;  // decided here, so that the host need not wait for the norm
    const float limit = step.max_norm / (*norm * step.unscale + 1e-6F);
    const float clip = step.unscale * (step.max_norm > 0 ? Kokkos::fmin(1.0F, limit) : 1.0F);
    const Index at = row * flat_row;
    lanes.each(flat_width(row, elements), [&](int i) {
      const float g = gradient[at + i] * clip;
      const float m = mean[at + i] + step.mean_rate * (g - mean[at + i]);
      const float v = variance[at + i] + step.variance_rate * (g * g - variance[at + i]);
      mean[at + i] = m;
      variance[at + i] = v;
      weight[at + i] = weight[at + i] * step.decay -
                       step.step_size * m / (fast_sqrt(v) * step.variance_boost + step.epsilon);
    });
  }
};

/// (1) f32: the Euclidean norm of all the tensors' elements together.
template <KernelEngine E>
DenseTensor global_norm(const E& engine, std::span<const DenseTensor> tensors) {
  // In one launch, since LoRA's many tensors are each too small to share among threads.
  std::vector<FlatPiece> pieces;
  Index count = 0;
  for (const DenseTensor& x : tensors) {
    pieces.push_back({x.data<float>(), x.shape().elements(), count});
    count += flat_extent(x.shape().elements()).rows;
  }
  const auto table_bytes = static_cast<Index>(std::span(pieces).size_bytes());
  const Arena::Memory table = engine.arena().allocate(table_bytes);
  engine.copy_in(table.get(), pieces.data(), table_bytes);
  const DenseTensor parts = empty<float>(engine, {count});
  engine.launch(
      "lathe::sum_squares", {count, flat_row},
      SumSquares{parts.data<float>(), reinterpret_cast<const FlatPiece*>(table.get()), std::ssize(pieces)});
  DenseTensor norm = empty<float>(engine, {1});
  engine.launch("lathe::root_of_sum", {1, count}, RootOfSum{norm.data<float>(), parts.data<float>(), count});
  return norm;
}

/// Leaves the state as it was if `norm` is not finite.
template <KernelEngine E>
AdamWState<DenseTensor> adamw_update(const E& engine, const AdamWStep& step, AdamWState<DenseTensor> state,
                                     const DenseTensor& gradient, const DenseTensor& norm) {
  const Index elements = gradient.shape().elements();
  for (DenseTensor* part : {&state.weight, &state.mean, &state.variance}) {
    require_equal("AdamW: the state must have the gradient's size", elements, part->shape().elements());
    *part = writable(engine, std::move(*part));
  }
  constexpr Index tensors_read = 4;
  engine.launch(
      "lathe::adamw", {flat_extent(elements).rows, tensors_read * flat_row},
      AdamWUpdate{state.weight.data<float>(), state.mean.data<float>(), state.variance.data<float>(),
                  gradient.data<float>(), norm.data<float>(), elements, step});
  return state;
}

}  // namespace lathe::detail
