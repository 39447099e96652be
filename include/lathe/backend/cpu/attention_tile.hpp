// What attention's two passes share: one head of one sequence, walked in tiles of scores that stay in cache.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

inline constexpr Index query_tile = 96;  // whole register tiles on every instruction set
inline constexpr Index key_block = 3 * query_tile;
inline constexpr Index score_margin = 16;  // after a row's last visible key: a vector, and more than a strip
inline constexpr Index score_stride = key_block + score_margin;

/// The scores of some queries against some keys, in one head of one sequence.
struct HeadTask {
  Sequence sequence;
  Index head;
  Index first, end;                            // queries
  Index first_key, key_end;                    // from a block's start
  bool sums_queries = true, sums_keys = true;  // which gradients a backward task is for

  Index scores() const {
    return (end - first) * (std::min(sequence.past + (first + end + 1) / 2, key_end) - first_key);
  }
};

/// A task for each head of each sequence, and for every `max_queries` of its queries.
inline std::vector<HeadTask> tasks_by_query(const AttentionCall& call, Index max_queries) {
  std::vector<HeadTask> tasks;
  for (const Sequence& sequence : call.sequences) {
    for (Index first = 0; first < sequence.length; first += max_queries) {
      const Index end = std::min(first + max_queries, sequence.length);
      const Index first_key = first_key_seen(call.spec, sequence.past + first) / key_block * key_block;
      for (Index head = 0; head < call.spec.heads; ++head)
        tasks.push_back({sequence, head, first, end, first_key, sequence.past + end});
    }
  }
  return tasks;
}

/// The end of the queries before `end` whose windows reach the block of keys from `key` on.
inline Index queries_end(const AttentionSpec& spec, const Sequence& sequence, Index key, Index end) {
  return spec.window == 0 ? end : std::min(end, key + key_block + spec.window - 1 - sequence.past);
}

/// Hands out the parts of a worker's scratch, each on its own cache lines. With none, it only adds them up.
class ScratchCutter {
 public:
  explicit ScratchCutter(float* room = nullptr) : room_(room) {}

  float* take(Index floats) {
    const Index at = std::exchange(taken_, taken_ + round_up(floats, 16));
    return room_ != nullptr ? room_ + at : nullptr;
  }
  Index taken() const { return taken_; }

 private:
  float* room_;
  Index taken_ = 0;
};

/// Runs `Pass(context, call, task, cutter).run()` for each task.
template <class Pass>
void run_head_tasks(CpuContext& context, const char* label, const AttentionCall& call,
                    std::vector<HeadTask> tasks) {
  if (tasks.empty()) return;
  // The largest come first, so that the threads end together. Equals stay in the order of their tokens.
  std::ranges::sort(tasks, {}, [](const HeadTask& task) {
    return std::tuple(-task.scores(), task.sequence.begin, task.first, task.head);
  });
  const bool are_alike = tasks.front().scores() == tasks.back().scores();
  ScratchCutter needed;
  const Pass tallest(context, call,
                     std::ranges::max(tasks, {}, [](const HeadTask& task) { return task.end - task.first; }),
                     needed);
  const bool is_small = workers_worth_waking(static_cast<Index>(call.flops_per_product())) == 1;
  context.run_with_scratch(
      label, is_small ? 1 : std::ssize(tasks), needed.taken(),
      [&](Index first, float* scratch) {
        for (const HeadTask& task : std::span(tasks).subspan(first, is_small ? tasks.size() : 1)) {
          ScratchCutter cutter(scratch);
          Pass(context, call, task, cutter).run();
        }
      },
      are_alike ? Dealing::by_range : Dealing::in_order);
}

/// The scores of queries [query, query + rows) against keys from `key` on.
struct ScoreTile {
  Index query, rows, key;
  Index cols;           // keys that the last row sees
  Index first_visible;  // keys that the first row would see in a block with no end

  Index visible(Index row) const { return std::min(first_visible + row, cols); }
};

/// Sets the scores just past a row's last key. The products read no further than that into the future.
LATHE_INLINE void fill_margin(float* row, Index visible, float value) {
  VectorLanes::each(score_margin, [=](int i) { row[visible + i] = value; });
}

/// Addresses of a task's head, and the three products that both passes are made of. Each product goes a strip
/// of the register tile at a time, and leaves out the keys that the strip cannot see.
class HeadView {
 public:
  HeadView(const CpuContext& context, const AttentionCall& call, const HeadTask& task, ScratchCutter& cutter)
      : context_(context),
        kernels_(context.kernels),
        spec_(call.spec),
        task_(task),
        slope_(alibi_slope(call.spec, task.head)),
        left_room_(cutter.take(query_tile * skewed_stride(std::max(size(), key_block)))) {}

  const HeadTask& task() const { return task_; }
  Index size() const { return spec_.head_size; }
  Index token(Index query) const { return task_.sequence.begin + query; }
  Index statistic(Index query) const { return token(query) * spec_.heads + task_.head; }

  /// Of so many rows of a head, packed either way round.
  Index packed_floats(Index rows) const {
    return round_up(rows, kernels_.tile_cols) * round_up(size(), kernels_.tile_cols);
  }

  /// This head's columns of an (N, heads · D) matrix, from a query on.
  template <class Matrix>
  Matrix at(const Matrix& matrix, Index query) const {
    return matrix.from(token(query), task_.head * size());
  }

  /// This head's keys or values, from `key` on: (keys, D).
  MatrixRef keys(const MatrixRef& matrix, Index key) const {
    const Index kv_head = task_.head / (spec_.heads / spec_.kv_heads);
    return matrix.from(task_.sequence.key_begin + key, kv_head * size());
  }

  /// Calls `use(tile)` for the tiles of queries that see some of the block of keys from `key` on.
  template <class Use>
  void for_each_tile(Index key, const Use& use) const {
    const Index past = task_.sequence.past, end = queries_end(spec_, task_.sequence, key, task_.end);
    for (Index query = std::max(task_.first, key - past); query < end; query += query_tile) {
      const Index rows = std::min(query_tile, end - query);
      const Index first_visible = past + query + 1 - key;
      use(ScoreTile{query, rows, key, std::min(first_visible + rows - 1, key_block), first_visible});
    }
  }

  Panels pack(const MatrixRef& from, Index depth, Index cols, float* room) const {
    const Panels panels = kernels_.panels(room, kernels_.words(depth));
    kernels_.pack(from, depth, cols, panels);
    return panels;
  }

  /// scores = scale · rows · transposed keys, where `rows` are the tile's (rows, D).
  void score(const ScoreTile& tile, const MatrixRef& rows, const Panels& transposed, float scale,
             float* scores) const {
    const LeftSlice all = kernels_.left_side(rows, tile.rows, size(), left_room_);
    for_each_strip(tile.rows, [&](Index row, Index count) {
      const LeftSlice left = all.from(row, 0);
      kernels_.multiply(
          {.rows = count,
           .cols = round_up(tile.visible(row + count - 1), kernels_.lanes),
           .left = {&left, 1},
           .right = transposed,
           .to = {.out = output_to(scores + row * score_stride, score_stride), .scale = scale}});
    });
  }

  /// Adds ALiBi's bias, and hides the keys before each row's window, which leaves every row at least one.
  void add_bias(const ScoreTile& tile, float* scores) const {
    const auto hidden = [&](Index row) {
      return first_key_seen(spec_, task_.sequence.past + tile.query + row) - tile.key;
    };
    if (slope_ == 0 && hidden(tile.rows - 1) <= 0) return;
    context_.vectorised([&]() LATHE_INLINE_LAMBDA {
      for (Index row = 0; row < tile.rows; ++row) {
        float* const of_row = scores + row * score_stride;
        const auto own_key = static_cast<int>(tile.first_visible + row - 1);
        VectorLanes::each(slope_ == 0 ? 0 : tile.visible(row),
                          [=, slope = slope_](int i) { of_row[i] += slope * float(i - own_key); });
        VectorLanes::each(hidden(row), [=](int i) { of_row[i] = minus_infinity; });
      }
    });
  }

  /// The first block of keys overwrites the queries' sums, but a window may never reach that block.
  void start_query_sums(float* sums) const {
    if (first_key_seen(spec_, task_.sequence.past + task_.end - 1) >= key_block)
      std::fill_n(sums, (task_.end - task_.first) * size(), 0.0F);
  }

  /// sums (rows, D) = weights · keys, plus what they held after the first block.
  void add_to_queries(const ScoreTile& tile, const float* weights, const Panels& keys, float* sums) const {
    const LeftSlice all =
        kernels_.left_side(matrix_of(weights, score_stride), tile.rows, tile.cols, left_room_);
    for_each_strip(tile.rows, [&](Index row, Index count) {
      LeftSlice left = all.from(row, 0);
      left.depth = kernels_.words(tile.visible(row + count - 1));
      left.is_cached = true;
      const MatrixOut out = output_to(sums + row * size(), size());
      kernels_.multiply({count, size(), {&left, 1}, keys, {out, tile.key > 0 ? out.data : nullptr}});
    });
  }

  /// sums (keys, D) += weightsᵀ · queries.
  void add_to_keys(const ScoreTile& tile, const float* weights, const Panels& queries, float* sums) const {
    const LeftSlice all =
        kernels_.left_side(matrix_of(weights, score_stride).transposed(), tile.cols, tile.rows, left_room_);
    for_each_strip(tile.cols, [&](Index key, Index count) {
      const Index skipped = std::max<Index>(key + 1 - tile.first_visible, 0) / kernels_.word_depth;
      LeftSlice left = all.from(key, skipped);
      left.is_cached = true;
      const MatrixOut out = output_to(sums + key * size(), size());
      const Panels right{queries.at(skipped, 0), queries.width, queries.stride};
      kernels_.multiply({count, size(), {&left, 1}, right, {out, out.data}});
    });
  }

  /// Rounds `rows` of fp32 sums into this head's columns of `to`.
  void store(const float* sums, Index first, Index rows, const MatrixOut& to) const {
    kernels_.narrow(sums, size(), rows, size(), nullptr, at(to, first));
  }

 private:
  template <class Use>
  void for_each_strip(Index rows, const Use& use) const {
    for (Index row = 0; row < rows; row += kernels_.tile_rows)
      use(row, std::min(kernels_.tile_rows, rows - row));
  }

  const CpuContext& context_;
  const MatrixKernels& kernels_;
  const AttentionSpec& spec_;
  HeadTask task_;
  float slope_;
  float* left_room_;
};

}  // namespace lathe::detail
