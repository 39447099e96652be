// A Gemm on a vendor's BLAS, which takes one product of two sides with one element.
//
// Beyond KernelEngine, it needs `engine.can_multiply(call)` and `engine.multiply(label, call)`.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <vector>

#include <lathe/backend/gpu/blas_call.hpp>
#include <lathe/backend/gpu/round_pieces.hpp>
#include <lathe/backend/gpu/staging.hpp>

namespace lathe::detail {

/// What the tensor cores multiply in: the engine's element, unless every side is f32.
inline Element multiplied_in(Element engine, const Gemm& gemm) {
  const auto is_wide = [](const GemmTerm& term) {
    return term.left.element == Element::f32 && term.right.element == Element::f32;
  };
  return std::ranges::all_of(gemm.terms, is_wide) ? Element::f32 : engine;
}

/// Two products must be rounded to 16 bits only once. Either their sides are joined along the depth, or their
/// sum passes through f32. This takes the way that moves fewer bytes.
inline bool joins_terms(const Gemm& gemm, Element inputs) {
  if (gemm.out.element != inputs || inputs == Element::f32) return false;
  const GemmTerm& first = gemm.terms.front();
  const Index copied = (first.left.element == inputs ? gemm.rows : 0) +  // the others are copied anyway
                       (first.right.element == inputs ? gemm.cols : 0);
  return 4 * copied * first.depth < 16 * gemm.rows * gemm.cols;
}

template <KernelEngine E>
class GpuGemm {
 public:
  GpuGemm(const E& engine, const Gemm& gemm)
      : engine_(engine), gemm_(gemm), inputs_(multiplied_in(engine.element(), gemm)) {}

  void run() {
    const std::vector<GemmTerm> terms = staged_terms();
    if (terms.empty()) return finish_product(engine_, gemm_, {});
    if (multiply_into_result(terms)) return;

    const DenseTensor sums = empty<float>(engine_, {gemm_.rows, round_up(gemm_.cols, pack_width)});
    multiply_all(call_for(terms.front(), output_to(sums)), terms, output_to(sums));
    finish_product(engine_, gemm_, sums);
  }

 private:
  struct Side {
    MatrixRef matrix;
    Index depth;
  };

  std::vector<GemmTerm> staged_terms() {
    std::vector<GemmTerm> terms(gemm_.terms.begin(), gemm_.terms.end());
    std::erase_if(terms, [](const GemmTerm& term) { return term.depth == 0; });
    if (terms.size() == 2 && joins_terms(gemm_, inputs_)) {
      const GemmTerm a = terms[0], b = terms[1];
      return {{side_by_side(gemm_.rows, {{a.left, a.depth}, {b.left, b.depth}}),
               side_by_side(gemm_.cols, {{a.right.transposed(), a.depth}, {b.right.transposed(), b.depth}})
                   .transposed(),
               a.depth + b.depth}};
    }
    for (auto& [left, right, depth] : terms) {
      if (left.element != inputs_) left = side_by_side(gemm_.rows, {{left, depth}});
      if (right.element != inputs_)
        right = side_by_side(gemm_.cols, {{right.transposed(), depth}}).transposed();
    }
    return terms;
  }

  /// A copy of (rows, depth) matrices as one. It lies as the first does, so that one's loads are coalesced.
  MatrixRef side_by_side(Index rows, std::initializer_list<Side> sides) {
    Index depth = 0;
    for (const Side& side : sides) depth += side.depth;
    const bool by_rows = sides.begin()->matrix.col_stride == 1;
    const MatrixOut room = by_rows ? room_for(rows, depth) : room_for(depth, rows);
    Index first = 0;
    for (const Side& side : sides) {
      if (by_rows) {
        copy_matrix(engine_, side.matrix, {rows, side.depth}, room.from(0, first));
      } else {
        copy_matrix(engine_, side.matrix.transposed(), {side.depth, rows}, room.from(first, 0));
      }
      first += side.depth;
    }
    return by_rows ? room.read() : room.read().transposed();
  }

  /// Each row starts on 16 bytes, which the fastest kernels need.
  MatrixOut room_for(Index rows, Index cols) {
    return output_to(rooms_.emplace_back(engine_.arena(), inputs_, Shape{rows, round_up(cols, pack_width)}));
  }

  BlasCall call_for(const GemmTerm& term, const MatrixOut& out) const {
    return blas_call(gemm_.rows, gemm_.cols, term, out, gemm_.scale);
  }

  /// False if that would round the result twice, or the vendor cannot write its element.
  bool multiply_into_result(const std::vector<GemmTerm>& terms) {
    const bool is_wide = gemm_.out.element == Element::f32;
    if (!is_wide && (gemm_.out.element != inputs_ || terms.size() > 1)) return false;
    const BlasCall plain = call_for(terms.front(), gemm_.out);
    BlasCall first = plain;
    first.c = gemm_.addend;
    if (gemm_.bias != nullptr) first.bias = is_wide ? matrix_of(gemm_.bias, 0).data : narrow_bias();
    if (!first.is_plain() && !engine_.can_multiply(first)) {
      if (!is_wide && gemm_.bias != nullptr && gemm_.addend != nullptr) return false;
      finish_product(engine_, gemm_, {});
      first = accumulating(plain);
    }
    multiply_all(first, terms, gemm_.out);
    return true;
  }

  const std::byte* narrow_bias() {
    const MatrixOut room = room_for(1, gemm_.cols);
    copy_matrix(engine_, matrix_of(gemm_.bias, 0), {1, gemm_.cols}, room);
    return room.data;
  }

  void multiply_all(const BlasCall& first, const std::vector<GemmTerm>& terms, const MatrixOut& out) const {
    engine_.multiply(gemm_.label, first);
    if (terms.size() > 1) engine_.multiply(gemm_.label, accumulating(call_for(terms.back(), out)));
  }

  const E& engine_;
  const Gemm& gemm_;
  Element inputs_;
  std::vector<DenseTensor> rooms_;
};

template <KernelEngine E>
void multiply_on_gpu(const E& engine, const Gemm& gemm) {
  for_each_round_piece(gemm, [&](const Gemm& piece) { GpuGemm(engine, piece).run(); });
}

}  // namespace lathe::detail
