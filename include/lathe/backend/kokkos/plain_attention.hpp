// Attention as the textbook has it: softmax(scale · Q · Kᵀ + bias) · V, in two GEMMs and a softmax over whole
// rows of scores. It asks nothing more of a device, and shares no code with the tiled form that it checks.
#pragma once

#include <algorithm>

#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/math.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

/// Queries whose scores exist at once.
inline constexpr Index plain_band = 256;

/// Some queries of one head of one sequence, and the keys that any of them sees.
struct ScoreBand {
  Index head, token, position, rows;  // the first query's token in the batch, and its place among the keys
  Index first_key, keys;
  Index key_row;  // of the first key, in k and v
};

/// Turns scores into the weights P, after dropout. Given dP, it turns that into dS, times the scale.
struct PlainSoftmax {
  float *scores, *d_scores;  // (rows, keys)
  float* log_totals;         // (N, heads), written in the forward pass
  ScoreBand band;
  AttentionSpec spec;
  float slope;
  DropoutMask mask;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index token = band.token + row, position = band.position + row;
    const auto first_key = static_cast<int>(first_key_seen(spec, position));
    const auto seen = static_cast<int>(position) + 1 - first_key;
    const Index hidden = first_key - band.first_key, at = row * band.keys + hidden;
    const auto clear_unseen = [&](float* values) {
      lanes.each(hidden, [&](int j) { values[j - hidden] = 0; });
      lanes.each(band.keys - hidden - seen, [&](int j) { values[seen + j] = 0; });
    };
    const auto drop = [&](float* values) {
      if (!mask.drops()) return;
      const DropoutMask::Row keep = mask.row(token, band.head);
      lanes.each(seen, [&](int j) { values[j] *= keep(first_key + j); });
    };

    float* p = scores + at;
    const float peak = lanes.max(seen, [&](int j) { return p[j] += slope * float(j + 1 - seen); });
    const float total = lanes.sum(seen, [&](int j) { return p[j] = fast_exp(p[j] - peak); });
    lanes.each(seen, [&](int j) { p[j] /= total; });
    if (d_scores == nullptr) {
      lanes.once([&] { log_totals[token * spec.heads + band.head] = peak + Kokkos::log(total); });
    } else {
      float* d = d_scores + at;
      drop(d);
      const float expected = lanes.sum(seen, [&](int j) { return p[j] * d[j]; });
      lanes.each(seen, [&](int j) { d[j] = spec.scale * p[j] * (d[j] - expected); });
      clear_unseen(d);
    }
    drop(p);
    clear_unseen(p);
  }
};

template <KernelEngine E>
class PlainAttention {
 public:
  PlainAttention(const E& engine, const AttentionCall& call, const Qkv<DenseTensor>& in)
      : engine_(engine),
        call_(call),
        // For all the keys, and not the longest sequence's: a plan finds the largest pass by its tokens.
        room_{std::min(plain_band, in.q.rows()), in.k.rows()} {}

  void forward() const {
    const DenseTensor room = empty<float>(engine_, room_);
    for_each_band([&](const ScoreBand& band) {
      const MatrixOut weights = output_to(room.data<float>(), band.keys);
      score(band, call_.q, call_.k, weights, call_.spec.scale);
      softmax(band, room.data<float>(), nullptr);
      weigh_keys(band, weights.read(), call_.v, call_.out);
    });
  }

  /// Adds to the call's d_k and d_v, which here are (keys, kv_heads · D) f32.
  void backward() const {
    const DenseTensor room = empty<float>(engine_, room_), d_room = empty<float>(engine_, room_);
    for_each_band([&](const ScoreBand& band) {
      const MatrixOut weights = output_to(room.data<float>(), band.keys);
      const MatrixOut d_scores = output_to(d_room.data<float>(), band.keys);
      score(band, call_.q, call_.k, weights, call_.spec.scale);
      score(band, call_.d_out, call_.v, d_scores, 1);
      softmax(band, room.data<float>(), d_room.data<float>());
      add_to_keys(band, weights.read(), call_.d_out, call_.d_v);
      add_to_keys(band, d_scores.read(), call_.q, call_.d_k);
      weigh_keys(band, d_scores.read(), call_.k, call_.d_q);
    });
  }

 private:
  template <class Use>
  void for_each_band(const Use& use) const {
    for (const Sequence& sequence : call_.sequences) {
      for (Index query = 0; query < sequence.length; query += plain_band) {
        const Index rows = std::min(plain_band, sequence.length - query), position = sequence.past + query;
        const Index first_key = first_key_seen(call_.spec, position);
        for (Index head = 0; head < call_.spec.heads; ++head) {
          use(ScoreBand{head, sequence.begin + query, position, rows, first_key, position + rows - first_key,
                        sequence.key_begin + first_key});
        }
      }
    }
  }

  Index size() const { return call_.spec.head_size; }

  template <class Matrix>
  Matrix of_queries(const ScoreBand& band, const Matrix& matrix) const {
    return matrix.from(band.token, band.head * size());
  }

  template <class Matrix>
  Matrix of_keys(const ScoreBand& band, const Matrix& matrix) const {
    return matrix.from(band.key_row, band.head / (call_.spec.heads / call_.spec.kv_heads) * size());
  }

  void multiply(const GemmTerm& term, Gemm gemm) const {
    gemm.terms = {&term, 1};
    gemm.label = "lathe::plain_attention";
    engine_.gemm(gemm);
  }

  void score(const ScoreBand& band, const MatrixRef& queries, const MatrixRef& keys, const MatrixOut& out,
             float scale) const {
    multiply({of_queries(band, queries), of_keys(band, keys).transposed(), size()},
             {.rows = band.rows, .cols = band.keys, .out = out, .scale = scale});
  }

  void softmax(const ScoreBand& band, float* scores, float* d_scores) const {
    engine_.launch("lathe::plain_softmax", {band.rows, band.keys},
                   PlainSoftmax{scores, d_scores, call_.log_totals, band, call_.spec,
                                alibi_slope(call_.spec, band.head), call_.mask});
  }

  void weigh_keys(const ScoreBand& band, const MatrixRef& weights, const MatrixRef& keys,
                  const MatrixOut& out) const {
    multiply({weights, of_keys(band, keys), band.keys},
             {.rows = band.rows, .cols = size(), .out = of_queries(band, out)});
  }

  void add_to_keys(const ScoreBand& band, const MatrixRef& weights, const MatrixRef& queries,
                   const MatrixOut& out) const {
    const MatrixOut sums = of_keys(band, out);
    multiply({weights.transposed(), of_queries(band, queries), band.rows},
             {.rows = band.keys, .cols = size(), .out = sums, .addend = sums.data});
  }

  const E& engine_;
  const AttentionCall& call_;
  Shape room_;
};

}  // namespace lathe::detail
