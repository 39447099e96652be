// Small differentiable ops on matrices, for layers and objectives that the coarse ops do not cover. They
// take f32 values in a 16-bit run too. Inputs of two elements give f32, unless an op says otherwise.
#pragma once

#include <utility>

#include <lathe/autograd/tape.hpp>

namespace lathe::ops {

/// x + factor · y, for one shape.
template <Backend B>
Var<B> add(Tape<B>& tape, Var<B> x, const Var<B>& y, float factor = 1) {
  using Tensor = typename B::Tensor;
  return tape.record(
      scale_add(tape.backend(), y.value(), factor, x.take_value()), tape.follows(x, y),
      [factor, d_x = x.gradient(), d_y = y.gradient()](const B& backend, Tensor d) {
        d_y.update([&](Tensor total) { return scale_add(backend, d, factor, std::move(total)); });
        d_x.add(backend, std::move(d));
      });
}

template <Backend B>
Var<B> scale(Tape<B>& tape, const Var<B>& x, float factor) {
  return factor == 1 ? x : add(tape, Var<B>{}, x, factor);
}

/// Element by element, for one shape.
template <Backend B>
Var<B> multiply(Tape<B>& tape, const Var<B>& x, const Var<B>& y) {
  using Tensor = typename B::Tensor;
  return tape.record(
      multiply_add(tape.backend(), x.value(), y.value(), {}), tape.follows(x, y),
      [left = x.saved(), right = y.saved(), d_x = x.gradient(), d_y = y.gradient()](const B& backend,
                                                                                    const Tensor& d) {
        d_x.update([&](Tensor total) { return multiply_add(backend, d, right.get(), std::move(total)); });
        d_y.update([&](Tensor total) { return multiply_add(backend, d, left.get(), std::move(total)); });
      });
}

/// Keeps each element within ±limit.
template <Backend B>
Var<B> clamp(Tape<B>& tape, const Var<B>& x, float limit) {
  using Tensor = typename B::Tensor;
  return tape.record(
      clamp_forward(tape.backend(), x.value(), limit), tape.follows(x),
      [limit, input = x.saved(), d_x = x.gradient()](const B& backend, const Tensor& d) mutable {
        d_x.add(backend, clamp_backward(backend, input.take(), limit, d));
      });
}

/// (M, K) · (K, N), of x's element.
template <Backend B>
Var<B> matrix_product(Tape<B>& tape, const Var<B>& x, const Var<B>& y) {
  using Tensor = typename B::Tensor;
  using Factors = detail::Product<Tensor>;
  return tape.record(matmul(tape.backend(), {Factors{x.value(), y.value()}}, {}), tape.follows(x, y),
                     [left = x.saved(), right = y.saved(), d_x = x.gradient(), d_y = y.gradient()](
                         const B& backend, const Tensor& d) {
                       detail::add_products(backend, d_x, {{d, right.get(), detail::Transposed::right}});
                       detail::add_products(backend, d_y, {{left.get(), d, detail::Transposed::left}});
                     });
}

/// (N, C) becomes (C, N), in a copy.
template <Backend B>
Var<B> transpose(Tape<B>& tape, const Var<B>& x) {
  using Tensor = typename B::Tensor;
  return tape.record(transpose_matrix(tape.backend(), x.value()), tape.follows(x),
                     [d_x = x.gradient()](const B& backend, const Tensor& d) {
                       d_x.add(backend, transpose_matrix(backend, d));
                     });
}

/// (N, C) becomes (C) along rows, and (N, 1) along columns. A sum is f32.
template <Backend B>
Var<B> sum(Tape<B>& tape, const Var<B>& x, Axis axis) {
  using Tensor = typename B::Tensor;
  return tape.record(sum_along(tape.backend(), x.value(), axis, {}), tape.follows(x),
                     [shape = x.shape(), d_x = x.gradient()](const B& backend, const Tensor& d) {
                       d_x.add(backend, broadcast_to(backend, d, shape));
                     });
}

/// Repeats x's only row, only column, or only element to fill `shape`.
template <Backend B>
Var<B> broadcast(Tape<B>& tape, const Var<B>& x, const Shape& shape) {
  using Tensor = typename B::Tensor;
  return tape.record(broadcast_to(tape.backend(), x.value(), shape), tape.follows(x),
                     [from = x.shape(), d_x = x.gradient()](const B& backend, Tensor d) {
                       if (from.rows() != d.shape().rows()) d = sum_along(backend, d, Axis::rows, {});
                       if (from.cols() != d.shape().cols()) d = sum_along(backend, d, Axis::cols, {});
                       d_x.add(backend, std::move(d));
                     });
}

/// The columns [first, first + count).
template <Backend B>
Var<B> slice(Tape<B>& tape, const Var<B>& x, Index first, Index count) {
  using Tensor = typename B::Tensor;
  return tape.record(read_columns(tape.backend(), x.value(), first, count), tape.follows(x),
                     [first, shape = x.shape(), d_x = x.gradient()](const B& backend, const Tensor& d) {
                       d_x.update([&](Tensor total) {
                         if (!total) total = zeros(backend, d_x.element(), shape);
                         return add_to_block(backend, std::move(total), 0, first, d);
                       });
                     });
}

/// x's columns, then y's.
template <Backend B>
Var<B> concat(Tape<B>& tape, const Var<B>& x, const Var<B>& y) {
  using Tensor = typename B::Tensor;
  detail::require_equal("concat: y must have x's rows", x.shape().rows(), y.shape().rows());
  const Index left = x.shape().cols();
  const Index right = y.shape().cols();
  const Element element = x.value().element() == y.value().element() ? x.value().element() : Element::f32;
  Tensor both = zeros(tape.backend(), element, {x.shape().rows(), left + right});
  both = add_to_block(tape.backend(), std::move(both), 0, 0, x.value());
  both = add_to_block(tape.backend(), std::move(both), 0, left, y.value());
  return tape.record(
      std::move(both), tape.follows(x, y),
      [left, right, d_x = x.gradient(), d_y = y.gradient()](const B& backend, const Tensor& d) {
        d_x.add(backend, read_columns(backend, d, 0, left));
        d_y.add(backend, read_columns(backend, d, left, right));
      });
}

/// Row n is row ids[n] of `table`, in the back end's element. Ids may repeat, and each must be a row of the
/// table. The row `padding`, if there is one, gets no gradient from here.
template <Backend B>
Var<B> gather(Tape<B>& tape, const Var<B>& table, const typename B::Tensor& ids, Index padding = -1) {
  using Tensor = typename B::Tensor;
  return tape.record(gather_rows(tape.backend(), table.value(), ids), tape.follows(table),
                     [ids, padding, rows = table.shape().rows(), d_table = table.gradient()](
                         const B& backend, const Tensor& d) {
                       d_table.update([&](Tensor total) {
                         if (d_table.rows())
                           return scatter_to_chosen(backend, d, ids, d_table.rows(), std::move(total),
                                                    padding);
                         return scatter_rows(backend, d, ids, rows, std::move(total), padding);
                       });
                     });
}

}  // namespace lathe::ops
