// What attention's two passes share: one head of one sequence, walked in tiles of scores that stay in cache.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

inline constexpr Index query_tile = 48;  // whole register tiles on every instruction set
inline constexpr Index key_block = 288;
inline constexpr Index score_stride = key_block + 16;

/// Queries [first, end) of one head of one sequence.
struct HeadTask {
  Sequence sequence;
  Index head, first, end;

  Index scores() const { return (end - first) * (2 * sequence.past + first + end + 1) / 2; }
};

/// Calls `run(task, scratch)` for each head of each sequence, at most `max_queries` queries at a time.
template <class Run>
void run_head_tasks(CpuContext& context, const char* label, const AttentionCall<float>& call,
                    Index max_queries, Index scratch_floats, const Run& run) {
  std::vector<HeadTask> tasks;
  Index scores = 0;
  for (const Sequence& sequence : call.sequences) {
    for (Index first = 0; first < sequence.length; first += max_queries) {
      const Index end = std::min(first + max_queries, sequence.length);
      for (Index head = 0; head < call.spec.heads; ++head)
        scores += tasks.emplace_back(HeadTask{sequence, head, first, end}).scores();
    }
  }
  // The largest come first, so that the threads end together.
  std::ranges::sort(tasks, std::greater{}, &HeadTask::scores);
  const bool is_small = workers_worth_waking(2 * scores * call.spec.head_size) == 1;
  context.run_with_scratch(
      label, is_small ? 1 : std::ssize(tasks), scratch_floats, [&](Index task, float* scratch) {
        for (const HeadTask& next : std::span(tasks).subspan(task, is_small ? tasks.size() : 1))
          run(context, call, next, scratch);
      });
}

/// The scores of queries [query, query + rows) against keys from `key` on.
struct ScoreTile {
  Index query, rows, key;
  Index cols;           // keys that the last row sees
  Index first_visible;  // keys that the first row would see in a block with no end

  Index visible(Index row) const { return std::min(first_visible + row, cols); }
  Index padded_cols() const { return round_up(cols, 16); }
};

/// Addresses of a task's head, and the two products that both passes are made of.
class HeadView {
 public:
  HeadView(const CpuContext& context, const AttentionCall<float>& call, const HeadTask& task)
      : kernels_(context.kernels), spec_(call.spec), task_(task) {}

  Index size() const { return spec_.head_size; }
  Index stride() const { return spec_.heads * size(); }
  Index key_end() const { return task_.sequence.past + task_.end; }
  Index token(Index query) const { return task_.sequence.begin + query; }
  Index statistic(Index query) const { return token(query) * spec_.heads + task_.head; }

  /// This head's part of a row of an (N, heads · D) tensor.
  template <class T>
  T* at(T* tensor, Index query) const {
    return tensor + statistic(query) * size();
  }

  /// This head's keys or values, from `key` on: (keys, D).
  MatrixRef keys(const float* tensor, Index key) const {
    const Index kv_head = task_.head / (spec_.heads / spec_.kv_heads);
    return matrix_of(tensor, spec_.kv_heads * size()).from(task_.sequence.key_begin + key, kv_head * size());
  }

  /// Calls `use(tile)` for the tiles of queries that see some of the block of keys from `key` on.
  template <class Use>
  void for_each_tile(Index key, const Use& use) const {
    const Index past = task_.sequence.past;
    for (Index query = std::max(task_.first, key - past); query < task_.end; query += query_tile) {
      const Index rows = std::min(query_tile, task_.end - query);
      const Index first_visible = past + query + 1 - key;
      use(ScoreTile{query, rows, key, std::min(first_visible + rows - 1, key_block), first_visible});
    }
  }

  Panels pack(const MatrixRef& from, Index depth, Index cols, float* room) const {
    const Panels panels = kernels_.panels(room, depth);
    kernels_.pack(from, depth, cols, panels);
    return panels;
  }

  /// scores = scale · (the tile's rows of `tensor`) · transposed keys.
  void score(const ScoreTile& tile, const float* tensor, const Panels& transposed, float scale,
             float* scores) const {
    const LeftSlice left{at(tensor, tile.query), stride(), 1, size()};
    kernels_.multiply({.rows = tile.rows,
                       .cols = round_up(tile.cols, kernels_.lanes),
                       .left = {&left, 1},
                       .right = transposed,
                       .out = scores,
                       .out_stride = score_stride,
                       .scale = scale});
  }

  /// (rows, D) of `out` = left · right, plus what it held if it `accumulates`.
  void mix(Index rows, const LeftSlice& left, const Panels& right, float* out, Index out_stride,
           bool accumulates) const {
    kernels_.multiply({rows, size(), {&left, 1}, right, out, out_stride, accumulates ? out : nullptr});
  }

 private:
  const MatrixKernels& kernels_;
  const AttentionSpec& spec_;
  const HeadTask& task_;
};

/// Room for a block of keys or values, packed either way round.
inline Index packed_block_floats(const MatrixKernels& kernels, Index head_size) {
  return round_up(key_block, kernels.tile_cols) * round_up(head_size, kernels.tile_cols);
}

/// Hides the keys after a row's own, and the padding, from softmax.
LATHE_INLINE void mask_future(float* scores, const ScoreTile& tile, Index row) {
  const Index visible = tile.visible(row);
  VectorLanes::each(tile.padded_cols() - visible, [&](int i) { scores[visible + i] = minus_infinity; });
}

}  // namespace lathe::detail
