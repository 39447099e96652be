// The tensor cores' fast kernels need each size along which memory runs to be a multiple of 8. Vocabularies
// often are not: GPT-2's is 50,257. Such a product is cut into a round piece and a sliver, which spares the
// weights any padding.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

/// A short size stays whole, as a second launch would cost more than it saves.
inline Index round_part(Index size) { return size < 1024 ? size : size - size % pack_width; }

/// Calls `use` with the part of the product that gives out[row .. row + size.rows, col .. col + size.width].
template <class Use>
void use_block_of(const Gemm& gemm, Index row, Index col, Extent size, const Use& use) {
  std::array<GemmTerm, Gemm::max_terms> terms{};
  std::ranges::transform(gemm.terms, terms.begin(), [&](const GemmTerm& term) {
    return GemmTerm{term.left.from(row, 0), term.right.from(0, col), term.depth};
  });
  Gemm block{.rows = size.rows,
             .cols = size.width,
             .terms = std::span(terms).first(gemm.terms.size()),
             .out = gemm.out.from(row, col),
             .addend = gemm.addend_at(row, col),
             .bias = gemm.bias != nullptr ? gemm.bias + col : nullptr,
             .scale = gemm.scale,
             .label = gemm.label};
  const auto [left, right, depth] = terms[0];
  const Index round = round_part(depth);
  if (gemm.terms.size() == 1 && round < depth && (left.col_stride == 1 || right.row_stride == 1)) {
    terms = {{{left, right, round}, {left.from(0, round), right.from(round, 0), depth - round}}};
    block.terms = terms;
  }
  use(block);
}

template <class Use>
void for_each_round_piece(const Gemm& gemm, const Use& use) {
  const bool runs_down = !gemm.terms.empty() && gemm.terms.front().left.col_stride != 1;
  const Index rows = runs_down ? round_part(gemm.rows) : gemm.rows, cols = round_part(gemm.cols);
  for (Index row = 0; row < gemm.rows; row += rows) {
    for (Index col = 0; col < gemm.cols; col += cols)
      use_block_of(gemm, row, col, {std::min(rows, gemm.rows - row), std::min(cols, gemm.cols - col)}, use);
  }
}

}  // namespace lathe::detail
