// Adds a LoRA to rows of a weight, on the host.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/probe.hpp>
#include <lathe/backend/cpu/simd.hpp>
#include <lathe/core/portable.hpp>
#include <lathe/train/export/tensor.hpp>

namespace lathe::detail {

inline std::vector<float> transposed_matrix(std::span<const float> values, Index rows) {
  constexpr Index band = 16;  // a cache line of the result
  const Index cols = std::ssize(values) / rows;
  std::vector<float> result(values.size());
  for (Index first = 0; first < rows; first += band) {
    for (Index col = 0; col < cols; ++col) {
      for (Index row = first; row < std::min(first + band, rows); ++row)
        result[col * rows + row] = values[row * cols + col];
    }
  }
  return result;
}

class LowRankUpdate {
 public:
  /// For the matrix scale · B · A, or its transpose.
  LowRankUpdate(LoraFactors lora, bool transposed) : rank_(lora.rank) {
    left_ = transposed ? transposed_matrix(lora.a, rank_) : std::move(lora.b);
    const std::vector<float> right =
        transposed ? transposed_matrix(lora.b, std::ssize(lora.b) / rank_) : std::move(lora.a);
    cols_ = std::ssize(right) / rank_;
    panels_.resize(rank_ * round_up(cols_, panel_cols));
    for (Index k = 0; k < rank_; ++k) {
      for (Index col = 0; col < cols_; ++col) {
        panels_[(col / panel_cols * rank_ + k) * panel_cols + col % panel_cols] =
            lora.scale * right[k * cols_ + col];
      }
    }
  }

  /// `rows` are whole rows, from `first_row` on.
  void add_to(Index first_row, std::span<float> rows) const {
    with_simd(isa_, [&]<class Simd>(Simd) {
      Simd::run([&]() LATHE_INLINE_LAMBDA {
        for (Index col = 0; col < cols_; col += panel_cols) add_panel<Simd>(first_row, rows, col);
      });
    });
  }

 private:
  static constexpr Index panel_cols = 64;  // a row's sums stay in registers, and a panel in the level-1 cache

  template <class Simd>
  LATHE_INLINE void add_panel(Index first_row, std::span<float> rows, Index col) const {
    using Floats = typename Simd::Floats;
    constexpr int vectors = panel_cols / Simd::lanes;
    const Index count = std::ssize(rows) / cols_, width = std::min(panel_cols, cols_ - col);
    const float* panel = &panels_[col * rank_];
    for (Index row = 0; row < count; ++row) {
      const float* factors = &left_[(first_row + row) * rank_];
      Floats sums[vectors] = {};
      for (Index k = 0; k < rank_; ++k) {
#pragma GCC unroll 16
        for (int v = 0; v < vectors; ++v) {
          Floats words;
          load<Simd>(words, panel + k * panel_cols + v * Simd::lanes);
          sums[v] += factors[k] * words;
        }
      }
      float update[panel_cols];
      std::memcpy(update, sums, sizeof update);
      float* out = &rows[row * cols_ + col];
      LATHE_SIMD_LOOP()
      for (Index i = 0; i < width; ++i) out[i] += update[i];
    }
  }

  Isa isa_ = chosen_isa();
  Index rank_, cols_ = 0;
  std::vector<float> left_;    // (rows, rank)
  std::vector<float> panels_;  // (cols / panel_cols, rank, panel_cols), with the scale
};

}  // namespace lathe::detail
