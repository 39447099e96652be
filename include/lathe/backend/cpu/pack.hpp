// Copies a block of a matrix into panels, the layout that the register tile reads in one straight run.
//
// Panels hold 32-bit words: an fp32 value each, or two bf16 values where the tile multiplies pairs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <lathe/backend/cpu/convert.hpp>
#include <lathe/backend/cpu/simd.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// Word (k, n) is at (n / width) · stride + k · width + n % width. Columns past the block's are zero.
struct Panels {
  float* data = nullptr;
  Index width = 0;  // a multiple of the lanes
  Index stride = 0;

  float* at(Index k, Index n) const { return data + n / width * stride + k * width + n % width; }
};

/// Where in the panels a piece goes, and its size in words.
struct PanelPiece {
  Index k, depth, n, cols;
};

// A source is read as lines of words. A line is contiguous in memory, and may be a row or a column.

/// A word is one value, widened.
template <class Simd, class Stored>
struct WidenedLines {
  const Stored* data;
  Index stride;

  LATHE_INLINE void read(typename Simd::Floats& to, Index line, Index at, Index lines_ahead) const {
    __builtin_prefetch(data + (line + lines_ahead) * stride + at);
    load<Simd>(to, data + line * stride + at);
  }
  LATHE_INLINE float word(Index line, Index at) const { return float(data[line * stride + at]); }
};

inline float paired(float first, float second) {
  return bit_cast<float>(BFloat16(first).bits | std::uint32_t{BFloat16(second).bits} << 16);
}

/// The same in each lane. Values that were `Stored` as bf16 need no rounding.
template <class Simd, class Stored>
LATHE_INLINE void pair_up(typename Simd::Floats& to, typename Simd::Floats (&values)[2]) {
  using Words = typename Simd::Words;
  if constexpr (!std::is_same_v<Stored, BFloat16>) {
#pragma GCC unroll 2
    for (auto& vector : values) {
      alignas(32) BFloat16 rounded[Simd::lanes];
      store<Simd>(rounded, vector);
      load<Simd>(vector, rounded);
    }
  }
  to = reinterpret_cast<typename Simd::Floats>(reinterpret_cast<Words>(values[0]) >> 16 |
                                               reinterpret_cast<Words>(values[1]));
}

/// A word is a value from each of two neighbouring lines, as bf16.
template <class Simd, class Stored>
struct PairedLines {
  WidenedLines<Simd, Stored> lines;

  LATHE_INLINE void read(typename Simd::Floats& to, Index line, Index at, Index lines_ahead) const {
    typename Simd::Floats values[2];
    lines.read(values[0], 2 * line, at, 2 * lines_ahead);
    lines.read(values[1], 2 * line + 1, at, 2 * lines_ahead);
    pair_up<Simd, Stored>(to, values);
  }
  LATHE_INLINE float word(Index line, Index at) const {
    return paired(lines.word(2 * line, at), lines.word(2 * line + 1, at));
  }
};

/// A word is two neighbouring values of one line of fp32, as bf16.
template <class Simd>
struct PairedValues {
  WidenedLines<Simd, float> lines;

  LATHE_INLINE void read(typename Simd::Floats& to, Index line, Index at, Index lines_ahead) const {
    typename Simd::Floats front, back, values[2];
    lines.read(front, line, 2 * at, lines_ahead);
    lines.read(back, line, 2 * at + Simd::lanes, lines_ahead);
    [&]<int... lane>(std::integer_sequence<int, lane...>) LATHE_INLINE_LAMBDA {
      shuffle<Simd, 2 * lane...>(values[0], front, back);
      shuffle<Simd, 2 * lane + 1 ...>(values[1], front, back);
    }(std::make_integer_sequence<int, Simd::lanes>{});
    pair_up<Simd, float>(to, values);
  }
  LATHE_INLINE float word(Index line, Index at) const {
    return paired(lines.word(line, 2 * at), lines.word(line, 2 * at + 1));
  }
};

template <class Simd, int distance, int... lane>
LATHE_INLINE void swap_blocks(typename Simd::Floats& upper, typename Simd::Floats& lower,
                              std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int other = Simd::lanes;
  const typename Simd::Floats kept = upper;
  shuffle<Simd, ((lane & distance) != 0 ? other + lane - distance : lane)...>(upper, kept, lower);
  shuffle<Simd, ((lane & distance) != 0 ? other + lane : lane + distance)...>(lower, kept, lower);
}

/// Transposes a square of vectors by swapping its off-diagonal halves, then quarters, and so on.
template <class Simd, int distance = Simd::lanes / 2>
LATHE_INLINE void transpose(typename Simd::Floats (&square)[Simd::lanes]) {
#pragma GCC unroll 16
  for (int row = 0; row < Simd::lanes; ++row) {
    if ((row & distance) != 0) continue;
    swap_blocks<Simd, distance>(square[row], square[row | distance],
                                std::make_integer_sequence<int, Simd::lanes>{});
  }
  if constexpr (distance > 1) transpose<Simd, distance / 2>(square);
}

/// For a source whose lines are rows. It reads each through, which the prefetcher likes. The piece begins at
/// a panel's edge, or lies in one panel.
template <class Simd, class Lines>
LATHE_INLINE void pack_rows(Lines from, PanelPiece piece, Panels to) {
  const Index rows_ahead = rows_to_fetch_ahead(piece.cols);
  float* row = to.at(piece.k, piece.n);
  for (Index k = 0; k < piece.depth; ++k, row += to.width) {
    float* out = row;
    for (Index first = 0; first < piece.cols; first += to.width, out += to.stride) {
      const Index count = std::min(to.width, piece.cols - first);
      Index n = 0;
      for (; n + Simd::lanes <= count; n += Simd::lanes) {
        typename Simd::Floats words;
        from.read(words, k, first + n, rows_ahead);
        store<Simd>(out + n, words);
      }
      for (; n < count; ++n) out[n] = from.word(k, first + n);
      for (; n % Simd::lanes != 0; ++n) out[n] = 0;
    }
  }
}

/// For a source whose lines are columns.
template <class Simd, class Lines>
LATHE_INLINE void pack_columns(Lines from, PanelPiece piece, Panels to) {
  constexpr int lanes = Simd::lanes;
  for (Index n = 0; n < piece.cols; n += lanes) {
    float* out = to.at(piece.k, piece.n + n);
    const Index count = std::min<Index>(lanes, piece.cols - n);
    Index k = 0;
    for (; count == lanes && k + lanes <= piece.depth; k += lanes) {
      typename Simd::Floats square[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) from.read(square[i], n + i, k, lanes);
      transpose<Simd>(square);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) store<Simd>(out + (k + i) * to.width, square[i]);
    }
    for (; k < piece.depth; ++k) {
      for (int i = 0; i < lanes; ++i) out[k * to.width + i] = i < count ? from.word(n + i, k) : 0;
    }
  }
}

template <class Simd, class Lines>
void pack_lines(const Lines& from, bool are_rows, const PanelPiece& piece, const Panels& to) {
  if (are_rows) {
    Simd::run([&]() LATHE_INLINE_LAMBDA { pack_rows<Simd>(from, piece, to); });
  } else {
    Simd::run([&]() LATHE_INLINE_LAMBDA { pack_columns<Simd>(from, piece, to); });
  }
}

/// A source that cannot be read as words goes through the first cache, in pieces of this size.
inline constexpr Index staged_lines = 32, staged_length = 192;

/// A (depth, cols) block, or a piece of one, seen along its contiguous axis.
struct SourceBlock {
  MatrixRef lines;  // (count, length)
  bool are_rows;
  Index count, length;
  Index first_line = 0, first_value = 0;

  static SourceBlock of(const MatrixRef& from, Index depth, Index cols) {
    if (from.col_stride == 1) return {from, true, depth, cols};
    return {from.transposed(), false, cols, depth};
  }

  /// Where it goes, when a word takes so many lines, and so many values of a line.
  PanelPiece in_words(Index word_lines = 1, Index word_values = 1) const {
    const Index line = first_line / word_lines, line_count = ceil_div(count, word_lines);
    const Index value = first_value / word_values, value_count = ceil_div(length, word_values);
    return are_rows ? PanelPiece{line, line_count, value, value_count}
                    : PanelPiece{value, value_count, line, line_count};
  }

  template <class Use>
  void for_each_piece(const Use& use) const {
    for (Index line = 0; line < count; line += staged_lines) {
      for (Index value = 0; value < length; value += staged_length) {
        use(SourceBlock{lines.from(line, value), are_rows, std::min(staged_lines, count - line),
                        std::min(staged_length, length - value), line, value});
      }
    }
  }
};

/// Packs the (depth, cols) block at the corner of `from` as fp32.
template <class Simd>
void pack_floats(const MatrixRef& from, Index depth, Index cols, const Panels& to) {
  const SourceBlock block = SourceBlock::of(from, depth, cols);
  const auto pack_from = [&]<class Stored>(const Stored* data, Index stride, const SourceBlock& piece) {
    pack_lines<Simd>(WidenedLines<Simd, Stored>{data, stride}, piece.are_rows, piece.in_words(), to);
  };
  if (from.element == Element::f32)
    return pack_from(reinterpret_cast<const float*>(from.data), block.lines.row_stride, block);
  if (from.element == Element::bf16)
    return pack_from(reinterpret_cast<const BFloat16*>(from.data), block.lines.row_stride, block);
  alignas(64) float wide[staged_lines * staged_length];
  block.for_each_piece([&](const SourceBlock& piece) {
    widen<Simd>(piece.lines, piece.count, piece.length, wide, staged_length);
    pack_from(std::as_const(wide), staged_length, piece);
  });
}

/// Whether the rows of a bf16 matrix can be read as words of two.
inline bool has_aligned_pairs(const MatrixRef& rows) {
  return rows.element == Element::bf16 && rows.col_stride == 1 && rows.row_stride % 2 == 0 &&
         reinterpret_cast<std::uintptr_t>(rows.data) % 4 == 0;
}

/// Packs a block of fp32 whose pairs are whole.
template <class Simd, bool pairs_down>
void pack_rounded(const float* data, Index stride, const SourceBlock& block, const Panels& to) {
  const WidenedLines<Simd, float> lines{data, stride};
  if (block.are_rows == pairs_down) {
    pack_lines<Simd>(PairedLines<Simd, float>{lines}, block.are_rows, block.in_words(2, 1), to);
  } else if constexpr (pairs_down) {
    Simd::run([&]() LATHE_INLINE_LAMBDA {
      pack_columns<Simd>(PairedValues<Simd>{lines}, block.in_words(1, 2), to);
    });
  } else {  // a left side's rows go to a single panel, so they need only be rounded
    auto* const corner = reinterpret_cast<std::byte*>(to.at(block.first_line, block.first_value / 2));
    narrow<Simd>(data, stride, block.count, round_up(block.length, 2), nullptr,
                 {corner, Element::bf16, 2 * to.width});
  }
}

/// Packs the (depth, cols) block as pairs of bf16, which run down its columns for a right side, and along its
/// rows for a left. An odd last value is paired with zero.
template <class Simd, bool pairs_down>
void pack_pairs(const MatrixRef& from, Index depth, Index cols, const Panels& to) {
  const SourceBlock block = SourceBlock::of(from, depth, cols);
  const Index stride = block.lines.row_stride;
  const bool is_even = (pairs_down ? depth : cols) % 2 == 0;
  if (is_even && from.element == Element::f32)
    return pack_rounded<Simd, pairs_down>(reinterpret_cast<const float*>(from.data), stride, block, to);
  if (is_even && has_aligned_pairs(block.lines)) {
    if (block.are_rows == pairs_down) {
      const PairedLines<Simd, BFloat16> lines{{reinterpret_cast<const BFloat16*>(from.data), stride}};
      return pack_lines<Simd>(lines, block.are_rows, block.in_words(2, 1), to);
    }
    const WidenedLines<Simd, float> words{reinterpret_cast<const float*>(from.data), stride / 2};
    return pack_lines<Simd>(words, block.are_rows, block.in_words(1, 2), to);
  }

  alignas(64) float wide[staged_lines][staged_length];
  block.for_each_piece([&](const SourceBlock& piece) {
    widen<Simd>(piece.lines, piece.count, piece.length, wide[0], staged_length);
    if (piece.count % 2 != 0) std::fill_n(wide[piece.count], piece.length, 0.0F);
    for (Index line = 0; piece.length % 2 != 0 && line < piece.count; ++line) wide[line][piece.length] = 0;
    pack_rounded<Simd, pairs_down>(wide[0], staged_length, piece, to);
  });
}

}  // namespace lathe::detail
