// The norms, with a warp for each row. The row comes from memory once, and then from the cache.
//
// The residual needs no pass of its own: the GEMM before a norm adds it, and the norm's backward kernel adds
// its gradient.
#pragma once

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/norm.hpp>

namespace lathe::detail {

/// The mean over a row of `term(pack)`, which is that pack's sum.
template <class Lanes, class Term>
LATHE_KERNEL float mean_by_packs(const Lanes& lanes, Index width, const Term& term) {
  return lanes.sum(width / pack_width, [&](int pack) { return term(pack * pack_width); }) / float(width);
}

template <class T, class Lanes>
LATHE_KERNEL RowStatistics statistics_by_packs(const T* row, Index width, NormSpec spec, const Lanes& lanes) {
  const auto moment = [&](const auto& of) {
    return mean_by_packs(lanes, width, [&](int c) {
      const Pack x = load_pack(row + c);
      return sum_over_pack([&](int j) { return of(x[j]); });
    });
  };
  const float mean = spec.centered ? moment([](float x) { return x; }) : 0;
  return {mean, 1 / Kokkos::sqrt(moment([&](float x) { return (x - mean) * (x - mean); }) + spec.epsilon)};
}

template <class T>
struct Wide<NormForward<T>> {
  NormForward<T> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.width, k.y, k.x, k.gain, k.bias); }
  Warps grid(Extent extent) const { return {extent.rows, k.width / pack_width}; }

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * k.width;
    const RowStatistics statistics = statistics_by_packs(k.x + at, k.width, k.spec, lanes);
    lanes.each(k.width / pack_width, [&](int pack) {
      const int c = pack * pack_width;
      const Pack x = load_pack(k.x + at + c), gain = load_pack(k.gain + c), bias = load_pack_or(k.bias, c, 0);
      store_pack(k.y + at + c, [&](int j) { return statistics.normalise(x[j]) * gain[j] + bias[j]; });
    });
  }
};

template <class T>
struct Wide<NormBackward<T>> {
  NormBackward<T> k;

  bool fits(Extent /*extent*/) const { return is_packed(k.width, k.d_x, k.addend, k.d_y, k.x, k.gain); }
  Warps grid(Extent extent) const { return {extent.rows, k.width / pack_width}; }

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * k.width;
    const RowStatistics statistics = statistics_by_packs(k.x + at, k.width, k.spec, lanes);
    const auto unit_at = [&](int c) {
      const Pack x = load_pack(k.x + at + c);
      return pack_of([&](int j) { return statistics.normalise(x[j]); });
    };
    const auto d_unit_at = [&](int c) {
      const Pack d_y = load_pack(k.d_y + at + c), gain = load_pack(k.gain + c);
      return pack_of([&](int j) { return d_y[j] * gain[j]; });
    };
    const auto sum_of_d_units = [&](int c) {
      const Pack d_unit = d_unit_at(c);
      return sum_over_pack([&](int j) { return d_unit[j]; });
    };
    const float shift = k.spec.centered ? mean_by_packs(lanes, k.width, sum_of_d_units) : 0;
    const float along = mean_by_packs(lanes, k.width, [&](int c) {
      const Pack unit = unit_at(c), d_unit = d_unit_at(c);
      return sum_over_pack([&](int j) { return d_unit[j] * unit[j]; });
    });
    lanes.each(k.width / pack_width, [&](int pack) {
      const int c = pack * pack_width;
      const Pack unit = unit_at(c), d_unit = d_unit_at(c), addend = load_pack_or(k.addend, at + c, 0);
      store_pack(k.d_x + at + c, [&](int j) {
        return (d_unit[j] - shift - unit[j] * along) * statistics.inverse_spread + addend[j];
      });
    });
    lanes.once([&] { k.kept[row] = statistics; });
  }
};

}  // namespace lathe::detail
