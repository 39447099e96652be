// Attention's backward pass. Each tile's weights P are computed again from the saved log-totals. Then, with
// dS = scale · P ∘ (dP − Σ dO ∘ O):   dV += Pᵀ · dO,   dK += dSᵀ · Q,   dQ += dS · K.
#pragma once

#include <algorithm>
#include <limits>

#include <lathe/backend/cpu/attention_tile.hpp>

namespace lathe::detail {

/// Turns a tile's scores into P, after dropout, and its dP into dS.
LATHE_INLINE void differentiate_softmax(const AttentionCall<float>& call, const HeadView& head,
                                        Index head_index, const ScoreTile& tile, float* scores,
                                        float* d_scores) {
  const float scale = call.spec.scale;
  for (Index row = 0; row < tile.rows; ++row, scores += score_stride, d_scores += score_stride) {
    const Index query = tile.query + row;
    const float* out = head.at(call.out, query);
    const float* d_out = head.at(call.d_out, query);
    const float expected = VectorLanes::sum(head.size(), [&](int i) { return d_out[i] * out[i]; });
    const float log_total = call.log_totals[head.statistic(query)];
    const auto finish = [&](int i, float keep) LATHE_INLINE_LAMBDA {
      const float weight = fast_exp(scores[i] - log_total);
      scores[i] = weight * keep;
      d_scores[i] = scale * weight * (d_scores[i] * keep - expected);
    };
    mask_future(scores, tile, row);
    if (call.mask.drops()) {
      const DropoutMask::Row keep = call.mask.row(head.token(query), head_index);
      VectorLanes::each(tile.padded_cols(),
                        [&, first = static_cast<int>(tile.key)](int i) { finish(i, keep(first + i)); });
    } else {
      VectorLanes::each(tile.padded_cols(), [&](int i) { finish(i, 1); });
    }
  }
}

inline constexpr Index backward_blocks = 6;  // of packed_block_floats each, named below

inline void differentiate_head(const CpuContext& context, const AttentionCall<float>& call,
                               const HeadTask& task, float* scratch) {
  const HeadView head(context, call, task);
  const Index size = head.size();
  const auto block = [&](Index slot) { return scratch + slot * packed_block_floats(context.kernels, size); };
  float* const d_keys = block(3);  // (key_block, D), dense so that it stays in cache from tile to tile
  float* const d_values = block(4);
  float* const packed_tile = block(5);
  float* const scores = block(backward_blocks);
  float* const d_scores = scores + query_tile * score_stride;

  for (Index key = 0; key < head.key_end(); key += key_block) {
    const Index count = std::min(key_block, head.key_end() - key);
    const Panels keys = head.pack(head.keys(call.k, key), count, size, block(0));
    const Panels keys_transposed = head.pack(head.keys(call.k, key).transposed(), size, count, block(1));
    const Panels values_transposed = head.pack(head.keys(call.v, key).transposed(), size, count, block(2));
    std::fill_n(d_keys, count * size, 0.0F);
    std::fill_n(d_values, count * size, 0.0F);

    head.for_each_tile(key, [&](const ScoreTile& tile) {
      head.score(tile, call.q, keys_transposed, call.spec.scale, scores);
      head.score(tile, call.d_out, values_transposed, 1, d_scores);
      context.vectorised([&]() LATHE_INLINE_LAMBDA {
        differentiate_softmax(call, head, task.head, tile, scores, d_scores);
      });

      const auto add_to_keys = [&](const float* weights, const float* tensor, float* sums) {
        const Panels rows =
            head.pack(matrix_of(head.at(tensor, tile.query), head.stride()), tile.rows, size, packed_tile);
        head.mix(tile.cols, {weights, 1, score_stride, tile.rows}, rows, sums, size, true);
      };
      add_to_keys(scores, call.d_out, d_values);
      add_to_keys(d_scores, call.q, d_keys);
      head.mix(tile.rows, {d_scores, score_stride, 1, tile.cols}, keys, head.at(call.d_q, tile.query),
               head.stride(), key > 0);
    });

    for (Index i = 0; i < count; ++i) {
      std::copy_n(d_keys + i * size, size, head.at(call.d_k, key + i));
      std::copy_n(d_values + i * size, size, head.at(call.d_v, key + i));
    }
  }
}

inline void cpu_attention_backward(CpuContext& context, const AttentionCall<float>& call) {
  constexpr Index whole_head =
      std::numeric_limits<std::int32_t>::max();  // so nothing is summed across threads
  const Index floats = backward_blocks * packed_block_floats(context.kernels, call.spec.head_size) +
                       2 * query_tile * score_stride;
  run_head_tasks(context, "lathe::attention_backward", call, whole_head, floats, differentiate_head);
}

}  // namespace lathe::detail
