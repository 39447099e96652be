// Attention's backward pass. Each tile's weights P are computed again from the saved log-totals. Then, with
// dS = scale · P ∘ (dP − Σ dO ∘ O):   dV += Pᵀ · dO,   dK += dSᵀ · Q,   dQ += dS · K.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/attention_tile.hpp>

namespace lathe::detail {

class HeadBackward {
 public:
  HeadBackward(const CpuContext& context, const AttentionCall& call, const HeadTask& task,
               ScratchCutter& cutter)
      : context_(context),
        call_(call),
        head_(context, call, task, cutter),
        keys_(cutter.take(head_.packed_floats(key_block))),
        keys_transposed_(cutter.take(head_.packed_floats(key_block))),
        values_transposed_(cutter.take(head_.packed_floats(key_block))),
        queries_(cutter.take(head_.packed_floats(query_tile))),
        scores_(cutter.take(query_tile * score_stride)),
        d_scores_(cutter.take(query_tile * score_stride)),
        d_keys_(cutter.take(key_block * head_.size())),
        d_values_(cutter.take(key_block * head_.size())),
        d_queries_(cutter.take((task.end - task.first) * head_.size())),
        expected_(cutter.take(task.end - task.first)) {}

  void run() const {
    const HeadTask& task = head_.task();
    find_expected();
    if (task.sums_queries) head_.start_query_sums(d_queries_);
    for (Index key = task.first_key; key < task.key_end; key += key_block)
      differentiate_block(key, std::min(key_block, task.key_end - key));
    if (task.sums_queries) head_.store(d_queries_, task.first, task.end - task.first, call_.d_q);
  }

 private:
  /// Σ dO ∘ O for each query. The keys' sums are not in use yet, and lend their room.
  void find_expected() const {
    const HeadTask& task = head_.task();
    const Index size = head_.size();
    for (Index query = task.first; query < task.end; query += query_tile) {
      const Index rows = std::min(query_tile, task.end - query);
      context_.kernels.widen(head_.at(call_.out.read(), query), rows, size, d_keys_, size);
      context_.kernels.widen(head_.at(call_.d_out, query), rows, size, d_values_, size);
      context_.vectorised([&]() LATHE_INLINE_LAMBDA {
        for (Index row = 0; row < rows; ++row) {
          const float *out = d_keys_ + row * size, *d_out = d_values_ + row * size;
          expected_[query - task.first + row] =
              VectorLanes::sum(size, [=](int i) { return d_out[i] * out[i]; });
        }
      });
    }
  }

  void differentiate_block(Index key, Index count) const {
    const HeadTask& task = head_.task();
    const Index size = head_.size();
    const Panels keys =
        task.sums_queries ? head_.pack(head_.keys(call_.k, key), count, size, keys_) : Panels{};
    const Panels keys_transposed =
        head_.pack(head_.keys(call_.k, key).transposed(), size, count, keys_transposed_);
    const Panels values_transposed =
        head_.pack(head_.keys(call_.v, key).transposed(), size, count, values_transposed_);
    std::fill_n(d_keys_, count * size, 0.0F);
    std::fill_n(d_values_, count * size, 0.0F);

    head_.for_each_tile(key, [&](const ScoreTile& tile) {
      const MatrixRef q = head_.at(call_.q, tile.query), d_out = head_.at(call_.d_out, tile.query);
      head_.score(tile, q, keys_transposed, call_.spec.scale, scores_);
      head_.add_bias(tile, scores_);
      head_.score(tile, d_out, values_transposed, 1, d_scores_);
      context_.vectorised([&]() LATHE_INLINE_LAMBDA {
        for (Index row = 0; row < tile.rows; ++row) differentiate_softmax(tile, row);
      });
      if (task.sums_keys) {
        head_.add_to_keys(tile, scores_, head_.pack(d_out, tile.rows, size, queries_), d_values_);
        head_.add_to_keys(tile, d_scores_, head_.pack(q, tile.rows, size, queries_), d_keys_);
      }
      if (task.sums_queries)
        head_.add_to_queries(tile, d_scores_, keys, d_queries_ + (tile.query - task.first) * size);
    });
    if (!task.sums_keys) return;
    head_.store(d_keys_, key, count, call_.d_k);
    head_.store(d_values_, key, count, call_.d_v);
  }

  /// Turns a row's scores into P, after dropout, and its dP into dS.
  LATHE_INLINE void differentiate_softmax(const ScoreTile& tile, Index row) const {
    const Index query = tile.query + row;
    const Index visible = tile.visible(row), padded = round_up(visible, score_margin);
    float *const scores = scores_ + row * score_stride, *const d_scores = d_scores_ + row * score_stride;
    const float scale = call_.spec.scale, expected = expected_[query - head_.task().first];
    const float log_total = call_.log_totals[head_.statistic(query)];
    const auto finish = [=](int i, float keep) LATHE_INLINE_LAMBDA {
      const float weight = fast_exp(scores[i] - log_total);
      scores[i] = weight * keep;
      d_scores[i] = scale * weight * (d_scores[i] * keep - expected);
    };
    if (call_.mask.drops()) {
      const DropoutMask::Row keep = call_.mask.row(head_.token(query), head_.task().head);
      VectorLanes::each(padded,
                        [&, first = static_cast<int>(tile.key)](int i) { finish(i, keep(first + i)); });
    } else {
      VectorLanes::each(padded, [&](int i) { finish(i, 1); });
    }
    fill_margin(scores, visible, 0);
    fill_margin(d_scores, visible, 0);
  }

  const CpuContext& context_;
  const AttentionCall& call_;
  HeadView head_;
  float *keys_, *keys_transposed_, *values_transposed_;  // a block of each, packed
  float* queries_;                                       // a tile of Q or dO, packed
  float *scores_, *d_scores_;                            // (query_tile, key_block)
  float *d_keys_, *d_values_;                            // (key_block, D)
  float* d_queries_;                                     // (queries, D)
  float* expected_;                                      // (queries)
};

/// Nothing is summed across threads, so a task is a whole head. With far more threads than heads, the
/// queries' and the keys' gradients get smaller tasks of their own: seven products in place of five, and the
/// same bits.
inline std::vector<HeadTask> backward_tasks(const AttentionCall& call) {
  std::vector<HeadTask> heads = tasks_by_query(call, std::numeric_limits<std::int32_t>::max());
  if (3 * std::ssize(heads) > 2 * worker_count()) return heads;
  std::vector<HeadTask> tasks = tasks_by_query(call, query_tile);
  for (HeadTask& task : tasks) task.sums_keys = false;
  for (const HeadTask& head : heads) {
    for (Index key = 0; key < head.end; key += key_block) {
      tasks.push_back({head.sequence, head.head, key, queries_end(call.spec, head.sequence, key, head.end),
                       key, std::min(key + key_block, head.end), false, true});
    }
  }
  return tasks;
}

inline void cpu_attention_backward(CpuContext& context, const AttentionCall& call) {
  run_head_tasks<HeadBackward>(context, "lathe::attention_backward", call, backward_tasks(call));
}

}  // namespace lathe::detail
