// Top-k and top-p. A cheap bound rules out most of the vocabulary, a scan lists the rest, and only those are
// sorted.
#pragma once

#include <cstdint>
#include <vector>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/logits.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

/// Marks with 1 every token that may be kept, and some that will not be.
struct MarkCandidates {
  std::int32_t* marks;  // (N, V)
  float* totals;        // (N): the sum of a row's weights, if there is no top_k
  const float* logits;  // (N, V)
  Index vocabulary;
  SamplingSpec spec;
  RelativeWeight weight;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const float* z = logits + row * vocabulary;
    const float bound = spec.top_k > 0 ? bound_for_top_k(lanes, z) : bound_for_top_p(lanes, z, row);
    lanes.each(vocabulary, [&](int v) { marks[row * vocabulary + v] = z[v] >= bound ? 1 : 0; });
  }

  /// k groups have k largest logits, and all of them reach the least. The groups interleave, since rare
  /// tokens lie together.
  template <class Lanes>
  LATHE_KERNEL float bound_for_top_k(const Lanes& lanes, const float* z) const {
    float least = -minus_infinity;
    for (Index group = 0; group < spec.top_k; ++group) {
      const float largest = lanes.max(ceil_div(vocabulary - group, spec.top_k),
                                      [&](int i) { return z[group + i * spec.top_k]; });
      least = largest < least ? largest : least;
    }
    return least;
  }

  /// Even V tokens below this bound would hold only half of what top_p leaves out.
  template <class Lanes>
  LATHE_KERNEL float bound_for_top_p(const Lanes& lanes, const float* z, Index row) const {
    const float largest = lanes.max(vocabulary, [&](int v) { return z[v]; });
    double total = 0;  // in blocks: a long running sum would drop the many tiny weights
    for (Index block = 0; block * flat_row < vocabulary; ++block) {
      const float* part = z + block * flat_row;
      total += lanes.sum(flat_width(block, vocabulary), [&](int v) { return weight(part[v], largest); });
    }
    lanes.once([&] { totals[row] = float(total); });
    const double least_weight = (1 - spec.top_p) / 2 * total / double(vocabulary);
    return largest + float(Kokkos::log(least_weight)) / weight.inverse_temperature;
  }
};

struct ListCandidates {
  std::int32_t *keys, *ids;   // (N, V): each row's candidates, from its start
  std::int32_t* counts;       // (N)
  const std::int32_t* ranks;  // (N, V): the running sum of a row's marks
  const float* logits;        // (N, V)
  Index vocabulary;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * vocabulary;
    lanes.each(vocabulary, [&](int v) {
      const std::int32_t before = v == 0 ? 0 : ranks[at + v - 1];
      if (ranks[at + v] == before) return;
      keys[at + before] = in_float_order(logits[at + v]);
      ids[at + before] = v;
    });
    lanes.once([&] { counts[row] = ranks[at + vocabulary - 1]; });
  }

  /// An integer that compares as `x` does, with −0 equal to 0.
  LATHE_KERNEL static std::int32_t in_float_order(float x) {
    const auto bits = bit_cast<std::int32_t>(x);
    return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
  }
};

struct FindLastKept {
  std::int32_t* last_kept;           // (N)
  const std::int32_t *ids, *counts;  // as in ListCandidates, with the likeliest last
  const float *totals, *logits;
  Index vocabulary;
  SamplingSpec spec;
  RelativeWeight weight;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    // Only NaN leaves too few candidates, and then no token is drawn.
    const bool has_enough = counts[row] > 0 && counts[row] >= spec.top_k;
    lanes.once([&] { last_kept[row] = has_enough ? find(row) : 0; });
  }

  LATHE_KERNEL std::int32_t find(Index row) const {
    const float* z = logits + row * vocabulary;
    const std::int32_t* sorted = ids + row * vocabulary;
    const Index end = counts[row];
    const float largest = z[sorted[end - 1]];

    Index first = 0;
    double total = 0;
    if (spec.top_k > 0) {
      first = end - spec.top_k;
      while (first > 0 && z[sorted[first - 1]] == z[sorted[first]]) --first;
      if (spec.top_p >= 1) return sorted[first];
      for (Index i = first; i < end; ++i) total += weight(z[sorted[i]], largest);
    } else {
      total = totals[row];
    }
    Index last = end - 1;
    for (double held = 1; last > first && held < spec.top_p * total;)
      held += weight(z[sorted[--last]], largest);
    return sorted[last];
  }
};

/// (N) i32: the last token that the filters keep in each row of `logits` (N, V) f32, or none if they keep
/// all. Kept with it are the tokens of a larger logit, and those of the same logit and a higher id.
template <KernelEngine E>
DenseTensor last_kept_tokens(const E& engine, const DenseTensor& logits, SamplingSpec spec) {
  const Index rows = logits.rows(), vocabulary = logits.cols();
  if (spec.top_k >= vocabulary) spec.top_k = 0;
  if (spec.top_k == 0 && spec.top_p >= 1) return {};

  const RelativeWeight weight(spec.temperature);
  const float* const z = logits.data<float>();
  const DenseTensor totals = empty<float>(engine, {rows}), counts = empty<std::int32_t>(engine, {rows});
  const DenseTensor room = empty<std::int32_t>(engine, {3, rows, vocabulary});
  std::int32_t* const marks = room.data<std::int32_t>();
  std::int32_t* const keys = marks + rows * vocabulary;
  std::int32_t* const ids = keys + rows * vocabulary;

  engine.launch("lathe::mark_candidates", extent_of(logits),
                MarkCandidates{marks, totals.data<float>(), z, vocabulary, spec, weight});
  for (Index row = 0; row < rows; ++row) engine.running_sum(marks + row * vocabulary, vocabulary);
  engine.launch("lathe::list_candidates", extent_of(logits),
                ListCandidates{keys, ids, counts.data<std::int32_t>(), marks, z, vocabulary});
  std::vector<std::int32_t> listed(rows);
  read_ids(engine, counts, listed);
  for (Index row = 0; row < rows; ++row)
    engine.sort_by_key(keys + row * vocabulary, ids + row * vocabulary, listed[row]);

  DenseTensor last_kept = empty<std::int32_t>(engine, {rows});
  engine.launch("lathe::find_last_kept", extent_of(logits),
                FindLastKept{last_kept.data<std::int32_t>(), ids, counts.data<std::int32_t>(),
                             totals.data<float>(), z, vocabulary, spec, weight});
  return last_kept;
}

}  // namespace lathe::detail
