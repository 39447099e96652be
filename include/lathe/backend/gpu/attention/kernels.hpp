// The softmax between a tile's products, and the whole of attention for a lone query.
#pragma once

#include <lathe/backend/gpu/attention/tiles.hpp>
#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/math.hpp>

namespace lathe::detail {

/// What the kernels know of a call, in the device's memory.
struct AttentionFacts {
  AttentionSpec spec;
  const Sequence* sequences;
  Index sequence_count;
  const float* slopes;  // (heads)
  float* log_totals;    // (N, heads)

  LATHE_KERNEL Index group() const { return spec.heads / spec.kv_heads; }
};

/// Turns scores into the weights P, after dropout. Given dP, it also gives dS, times the scale. All four are
/// (kv_heads, queries, stride), of one member of each group of heads.
template <class T>
struct TileSoftmax {
  T *weights, *d_scores;
  const float *scores, *d_weights;
  AttentionFacts facts;
  AttentionTile tile;
  Index member;
  DropoutMask mask;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index token = tile.token + row % tile.queries, head = row / tile.queries * facts.group() + member;
    const KeysSeen seen(facts.spec, sequence_of(token, facts.sequences, facts.sequence_count), token);
    const auto hidden = static_cast<int>(seen.first_row - tile.key_row);
    const Index at = row * tile.stride() + hidden;
    const float slope = facts.slopes[head];
    const DropoutMask::Row keep = mask.drops() ? mask.row(token, head) : DropoutMask::Row{};
    const auto score = [&](int j) { return scores[at + j] + slope * float(j + 1 - seen.count); };
    const auto kept = [&](int j) { return mask.drops() ? keep(seen.first_position + j) : 1.0F; };
    const auto write = [&](T* to, const auto& value) {
      lanes.each(tile.keys, [&](int key) {
        const int j = key - hidden;
        to[at + j] = T(j >= 0 && j < seen.count ? value(j) : 0.0F);
      });
    };

    const float peak = lanes.max(seen.count, score);
    const float total = lanes.sum(seen.count, [&](int j) { return fast_exp(score(j) - peak); });
    const auto weight = [&, share = 1 / total](int j) { return fast_exp(score(j) - peak) * share; };
    write(weights, [&](int j) { return weight(j) * kept(j); });
    if (d_weights == nullptr) {
      lanes.once([&] { facts.log_totals[token * facts.spec.heads + head] = peak + Kokkos::log(total); });
      return;
    }
    const auto d_weight = [&](int j) { return d_weights[at + j] * kept(j); };
    const float expected = lanes.sum(seen.count, [&](int j) { return weight(j) * d_weight(j); });
    write(d_scores, [&](int j) { return facts.spec.scale * weight(j) * (d_weight(j) - expected); });
  }
};

template <class T>
struct Wide<TileSoftmax<T>> : OnWarps<TileSoftmax<T>> {};

/// For each head of each sequence that has one token, as replies have. GEMM would take launches for each.
template <class T>
struct LoneQueries {
  T* out;  // (N, heads · D)
  const T *q, *k, *v;
  float* room;  // (heads, key_rows)
  Index key_rows;
  AttentionFacts facts;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const AttentionSpec& spec = facts.spec;
    const Sequence& sequence = facts.sequences[row / spec.heads];
    if (sequence.length != 1) return;
    const Index head = row % spec.heads, query = sequence.begin * spec.heads + head, size = spec.head_size;
    const KeysSeen seen(spec, sequence, sequence.begin);
    const auto key = [&](int j) {
      return ((seen.first_row + j) * spec.kv_heads + head / facts.group()) * size;
    };

    float* p = room + head * key_rows + seen.first_row;
    const float peak = lanes.max(seen.count, [&](int j) {
      float product = 0;
      for (Index i = 0; i < size; ++i) product += float(q[query * size + i]) * float(k[key(j) + i]);
      return p[j] = spec.scale * product + facts.slopes[head] * float(j + 1 - seen.count);
    });
    const float total = lanes.sum(seen.count, [&](int j) { return p[j] = fast_exp(p[j] - peak); });
    lanes.sync();
    lanes.each(size, [&](int i) {
      float sum = 0;
      for (int j = 0; j < seen.count; ++j) sum += p[j] * float(v[key(j) + i]);
      out[query * size + i] = T(sum / total);
    });
    lanes.once([&] { facts.log_totals[query] = peak + Kokkos::log(total); });
  }
};

}  // namespace lathe::detail
