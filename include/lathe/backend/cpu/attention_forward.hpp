// Attention's forward pass. Softmax runs online over blocks of keys, so no length × length matrix exists.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include <lathe/backend/cpu/attention_tile.hpp>

namespace lathe::detail {

/// Softmax's state for one query, over the keys seen so far.
struct RunningSoftmax {
  float largest = minus_infinity;
  float total = 0;

  /// Turns scores into weights, and returns the factor by which the earlier weights shrink.
  LATHE_INLINE float absorb(float* scores, Index count) {
    const float peak = std::max(largest, VectorLanes::max(count, [&](int i) { return scores[i]; }));
    const float shrink = fast_exp(largest - peak);
    total = total * shrink +
            VectorLanes::sum(count, [&](int i) { return scores[i] = fast_exp(scores[i] - peak); });
    largest = peak;
    return shrink;
  }
};

/// A task packs each block of keys once for this many queries.
inline constexpr Index forward_task_queries = 2 * key_block;

inline void attend_head(const CpuContext& context, const AttentionCall<float>& call, const HeadTask& task,
                        float* scratch) {
  const HeadView head(context, call, task);
  const Index block_floats = packed_block_floats(context.kernels, head.size());
  float* const scores = scratch + 2 * block_floats;
  std::array<RunningSoftmax, forward_task_queries> softmax;

  for (Index key = 0; key < head.key_end(); key += key_block) {
    const Index count = std::min(key_block, head.key_end() - key);
    const Panels keys = head.pack(head.keys(call.k, key).transposed(), head.size(), count, scratch);
    const Panels values = head.pack(head.keys(call.v, key), count, head.size(), scratch + block_floats);
    head.for_each_tile(key, [&](const ScoreTile& tile) {
      head.score(tile, call.q, keys, call.spec.scale, scores);
      context.vectorised([&]() LATHE_INLINE_LAMBDA {
        for (Index row = 0; row < tile.rows; ++row) {
          const Index query = tile.query + row;
          float* weights = scores + row * score_stride;
          mask_future(weights, tile, row);
          const float shrink = softmax[query - task.first].absorb(weights, tile.padded_cols());
          if (key > 0)
            VectorLanes::each(head.size(), [&, out = head.at(call.out, query)](int i) { out[i] *= shrink; });
          if (!call.mask.drops()) continue;
          const DropoutMask::Row keep = call.mask.row(head.token(query), task.head);
          VectorLanes::each(tile.padded_cols(),
                            [&, first = static_cast<int>(key)](int i) { weights[i] *= keep(first + i); });
        }
      });
      head.mix(tile.rows, {scores, score_stride, 1, tile.cols}, values, head.at(call.out, tile.query),
               head.stride(), key > 0);
    });
  }

  context.vectorised([&]() LATHE_INLINE_LAMBDA {
    for (Index query = task.first; query < task.end; ++query) {
      const RunningSoftmax state = softmax[query - task.first];
      const float factor = 1 / state.total;
      VectorLanes::each(head.size(), [&, out = head.at(call.out, query)](int i) { out[i] *= factor; });
      call.log_totals[head.statistic(query)] = state.largest + std::log(state.total);
    }
  });
}

inline void cpu_attention_forward(CpuContext& context, const AttentionCall<float>& call) {
  const Index floats =
      2 * packed_block_floats(context.kernels, call.spec.head_size) + query_tile * score_stride;
  run_head_tasks(context, "lathe::attention", call, forward_task_queries, floats, attend_head);
}

}  // namespace lathe::detail
