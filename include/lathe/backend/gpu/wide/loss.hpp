// The head's softmax. A row of logits outgrows the cache, so it is read only twice: its largest and its total
// are found together.
#pragma once

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/head.hpp>

namespace lathe::detail {

template <class T>
struct Wide<SoftmaxAtTarget<T>> {
  SoftmaxAtTarget<T> k;

  /// The last pack may reach into the padding of the row.
  bool fits(Extent /*extent*/) const {
    return is_packed(k.stride, k.room, k.room + k.margin) && k.margin + packs() * pack_width <= k.stride;
  }
  Teams grid(Extent extent) const { return {extent.rows, packs()}; }

  LATHE_KERNEL Index packs() const { return ceil_div(k.vocabulary, pack_width); }

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const float* logits = k.room + row * k.stride + k.margin;
    const int target = k.targets[row];
    const float at_target = logits[target];
    const auto logits_at = [&](Index first) {
      const Pack z = load_pack(logits + first);
      return pack_of([&](int j) { return first + j < k.vocabulary ? z[j] : minus_infinity; });
    };

    float own_largest = minus_infinity, own_total = 0;
    lanes.each(packs(), [&](int pack) {
      const Pack z = logits_at(Index{pack} * pack_width);
      const float before = own_largest;
      LATHE_UNROLL
      for (int j = 0; j < pack_width; ++j) own_largest = Kokkos::fmax(own_largest, z[j]);
      own_total = own_total * fast_exp(before - own_largest) +
                  sum_over_pack([&](int j) { return fast_exp(z[j] - own_largest); });
    });
    const float largest = lanes.max_of_lanes(own_largest);
    const float total = lanes.sum_of_lanes(own_total * fast_exp(own_largest - largest));
    lanes.once([&] { k.log_probs[row] = at_target - largest - Kokkos::log(total); });
    if (k.d_log_probs == nullptr) return;

    const float factor = -k.d_log_probs[row] / total;
    T* d_logits = reinterpret_cast<T*>(k.room + row * k.stride);
    for (Index block = 0; block * flat_row < k.vocabulary; ++block) {
      lanes.sync();  // this block lands on the last one's logits
      lanes.each(ceil_div(flat_width(block, k.vocabulary), pack_width), [&](int pack) {
        const Index at = block * flat_row + Index{pack} * pack_width;
        const Pack z = logits_at(at);
        store_pack(d_logits + at, [&](int j) {
          return (fast_exp(z[j] - largest) - (at + j == target ? total : 0)) * factor;
        });
      });
    }
  }
};

}  // namespace lathe::detail
