// Attention's forward pass. Softmax runs online over blocks of keys, so no length × length matrix exists.
#pragma once

#include <algorithm>
#include <cmath>

#include <lathe/backend/cpu/attention_tile.hpp>

namespace lathe::detail {

class HeadForward {
 public:
  HeadForward(const CpuContext& context, const AttentionCall& call, const HeadTask& task,
              ScratchCutter& cutter)
      : context_(context),
        call_(call),
        head_(context, call, task, cutter),
        keys_(cutter.take(head_.packed_floats(key_block))),
        values_(cutter.take(head_.packed_floats(key_block))),
        scores_(cutter.take(query_tile * score_stride)),
        sums_(cutter.take((task.end - task.first) * head_.size())),
        peaks_(cutter.take(task.end - task.first)),
        totals_(cutter.take(task.end - task.first)) {}

  void run() const {
    const HeadTask& task = head_.task();
    const Index size = head_.size();
    std::fill_n(peaks_, task.end - task.first, minus_infinity);
    std::fill_n(totals_, task.end - task.first, 0.0F);
    head_.start_query_sums(sums_);
    for (Index key = task.first_key; key < task.key_end; key += key_block) {
      const Index count = std::min(key_block, task.key_end - key);
      const Panels keys = head_.pack(head_.keys(call_.k, key).transposed(), size, count, keys_);
      const Panels values = head_.pack(head_.keys(call_.v, key), count, size, values_);
      head_.for_each_tile(key, [&](const ScoreTile& tile) {
        head_.score(tile, head_.at(call_.q, tile.query), keys, call_.spec.scale, scores_);
        head_.add_bias(tile, scores_);
        context_.vectorised([&]() LATHE_INLINE_LAMBDA {
          for (Index row = 0; row < tile.rows; ++row) absorb(tile, row);
        });
        head_.add_to_queries(tile, scores_, values, sums_ + (tile.query - task.first) * size);
      });
    }
    context_.vectorised([&]() LATHE_INLINE_LAMBDA {
      for (Index at = 0; at < task.end - task.first; ++at) {
        scale_sums(at, 1 / totals_[at]);
        call_.log_totals[head_.statistic(task.first + at)] = peaks_[at] + std::log(totals_[at]);
      }
    });
    head_.store(sums_, task.first, task.end - task.first, call_.out);
  }

 private:
  /// Turns a row's scores into weights, and shrinks what the earlier blocks gave if its peak has risen.
  LATHE_INLINE void absorb(const ScoreTile& tile, Index row) const {
    const Index at = tile.query + row - head_.task().first;
    const Index visible = tile.visible(row), padded = round_up(visible, score_margin);
    float* const scores = scores_ + row * score_stride;
    if (visible != padded) fill_margin(scores, visible, minus_infinity);
    const float peak = std::max(peaks_[at], VectorLanes::max(padded, [=](int i) { return scores[i]; }));
    const float shrink = fast_exp(peaks_[at] - peak);
    peaks_[at] = peak;
    totals_[at] = totals_[at] * shrink +
                  VectorLanes::sum(padded, [=](int i) { return scores[i] = fast_exp(scores[i] - peak); });
    fill_margin(scores, visible, 0);
    if (tile.key > 0) scale_sums(at, shrink);
    if (!call_.mask.drops()) return;
    const DropoutMask::Row keep = call_.mask.row(head_.token(tile.query + row), head_.task().head);
    VectorLanes::each(padded,
                      [=, first = static_cast<int>(tile.key)](int i) { scores[i] *= keep(first + i); });
  }

  LATHE_INLINE void scale_sums(Index at, float factor) const {
    VectorLanes::each(head_.size(), [factor, sums = sums_ + at * head_.size()](int i) { sums[i] *= factor; });
  }

  const CpuContext& context_;
  const AttentionCall& call_;
  HeadView head_;
  float *keys_, *values_;   // a block of each, packed
  float* scores_;           // (query_tile, key_block)
  float* sums_;             // (queries, D): the output so far, not yet divided by its total
  float *peaks_, *totals_;  // (queries): the largest score so far, and Σ exp(score − peak)
};

inline void cpu_attention_forward(CpuContext& context, const AttentionCall& call) {
  // A task packs each block of keys once, so tasks are tall unless that would leave threads idle.
  const bool has_tasks_to_spare = std::ssize(call.sequences) * call.spec.heads >= 2 * worker_count();
  run_head_tasks<HeadForward>(context, "lathe::attention", call,
                              tasks_by_query(call, has_tasks_to_spare ? 2 * key_block : query_tile));
}

}  // namespace lathe::detail
