// The gradient norm, and the clipping that follows from it. Updates fold that in, so no gradient is
// rewritten.
#pragma once

#include <span>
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

/// Σ x[i], in pieces, so that a long run loses no precision.
template <class Lanes>
LATHE_KERNEL double long_sum(const Lanes& lanes, const float* x, Index count) {
  double total = 0;
  for (Index block = 0; block * flat_row < count; ++block) {
    total += lanes.sum(flat_width(block, count), [&](int i) { return x[block * flat_row + i]; });
  }
  return total;
}

struct RootOfSum {
  float* norm;
  const float* parts;
  Index count;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index /*row*/, const Lanes& lanes) const {
    const double total = long_sum(lanes, parts, count);
    lanes.once([&] { *norm = float(Kokkos::sqrt(total)); });
  }
};

/// The device judges the norm, so that the host need not wait for it.
struct Clipping {
  const float* norm;  // of all gradients together, with the loss scale in it
  float max_norm, unscale;

  LATHE_KERNEL bool skips_step() const { return !Kokkos::isfinite(*norm); }

  /// On each gradient. It also takes the loss scale out.
  LATHE_KERNEL float factor() const {
    const float limit = max_norm / (*norm * unscale + 1e-6F);
    return unscale * (max_norm > 0 ? Kokkos::fmin(1.0F, limit) : 1.0F);
  }
};

/// (1) f32
template <KernelEngine E>
DenseTensor root_of_sum(const E& engine, const DenseTensor& parts) {
  const Index count = parts.shape().elements();
  DenseTensor root = empty<float>(engine, {1});
  engine.launch("lathe::root_of_sum", {1, count}, RootOfSum{root.data<float>(), parts.data<float>(), count});
  return root;
}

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
  return root_of_sum(engine, parts);
}

}  // namespace lathe::detail
