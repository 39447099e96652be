// Adds a LoRA to rows of a weight, on the host.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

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
    const Index count = std::ssize(rows) / cols_;
    for (Index col = 0; col < cols_; col += panel_cols) {
      const float* panel = &panels_[col * rank_];
      const Index width = std::min(panel_cols, cols_ - col);
      for (Index row = 0; row < count; ++row) {
        const float* factors = &left_[(first_row + row) * rank_];
        float sums[panel_cols] = {};
        for (Index k = 0; k < rank_; ++k) {
          LATHE_SIMD_LOOP()
          for (Index i = 0; i < panel_cols; ++i) sums[i] += factors[k] * panel[k * panel_cols + i];
        }
        float* out = &rows[row * cols_ + col];
        LATHE_SIMD_LOOP()
        for (Index i = 0; i < width; ++i) out[i] += sums[i];
      }
    }
  }

 private:
  static constexpr Index panel_cols = 32;

  Index rank_, cols_ = 0;
  std::vector<float> left_;    // (rows, rank)
  std::vector<float> panels_;  // (cols / panel_cols, rank, panel_cols), with the scale
};

}  // namespace lathe::detail
