// GEMM, and the head that is built on it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backend/conformance/rig.hpp"

namespace lathe::test {

/// A random product, stored as `transposed` says.
template <class Tensor>
struct Factors {
  Tensor left, right;
  detail::Transposed transposed;
  Matrix want;

  detail::Product<Tensor> term() const { return {left, right, transposed}; }
};

template <Backend B>
Factors<typename B::Tensor> random_factors(Rig<B>& rig, Index rows, Index depth, Index cols,
                                           detail::Transposed transposed, Element of_left, Element of_right) {
  const Matrix left = rig.random(rows, depth, of_left);
  const Matrix right = rig.random(depth, cols, of_right);
  return {rig.put(transposed == detail::Transposed::left ? left.transposed() : left, of_left),
          rig.put(transposed == detail::Transposed::right ? right.transposed() : right, of_right), transposed,
          product(left, right)};
}

inline constexpr std::array transposes{detail::Transposed::neither, detail::Transposed::left,
                                       detail::Transposed::right};

/// An fp32 running sum's error grows with both its length and its size.
inline double sum_tolerance(Index depth) { return 1e-6 + 1e-7 * depth; }

template <Backend B>
void check_matmul(Rig<B>& rig) {
  const std::array<std::array<Index, 3>, 14> sizes{{{0, 5, 3},
                                                    {3, 5, 0},
                                                    {4, 0, 3},
                                                    {1, 0, 3},
                                                    {1, 1, 1},
                                                    {1, 131, 77},
                                                    {2, 1, 50},
                                                    {19, 33, 1},
                                                    {24, 32, 48},
                                                    {25, 47, 97},
                                                    {9, 1301, 51},
                                                    {811, 9, 19},
                                                    {7, 600, 530},
                                                    {75, 90, 113}}};
  for (const auto& [rows, depth, cols] : sizes) {
    for (const detail::Transposed transposed : transposes) {
      for (const Element element : float_elements) {
        const auto factors = random_factors(rig, rows, depth, cols, transposed, rig.element, element);
        EXPECT_TRUE(rig.near(matmul(rig.backend, {factors.term()}, {}), factors.want, sum_tolerance(depth)))
            << Shape{rows, depth, cols} << ", transpose " << static_cast<int>(transposed) << ", "
            << detail::name_of(element);
      }
    }
  }
}

/// The deep product takes several blocks of the depth, whose partial sums must not pass through 16 bits.
template <Backend B>
void check_matmul_of_any_elements(Rig<B>& rig) {
  using Tensor = typename B::Tensor;
  using detail::name_of;
  for (const auto& [rows, depth, cols] :
       {std::array<Index, 3>{1, 75, 35}, {13, 37, 53}, {9, 2101, 19}, {1025, 3, 2}, {2, 3, 1027}}) {
    for (std::size_t form = 0; form < 27; ++form) {
      const Element left = float_elements[form % 3], right = float_elements[form / 3 % 3];
      SCOPED_TRACE(detail::cat(Shape{rows, depth, cols}, ", ", name_of(left), " by ", name_of(right),
                               ", transpose ", form / 9));
      const auto factors = random_factors(rig, rows, depth, cols, transposes[form / 9], left, right);
      const Matrix bias = rig.random(1, cols);
      EXPECT_EQ(matmul(rig.backend, {factors.term()}, {}).element(), left);
      for (const Element result : float_elements) {
        SCOPED_TRACE(name_of(result));
        rig.expect_sum(factors.want + bias, result, sum_tolerance(depth), [&](Tensor addend) {
          return matmul(rig.backend, {factors.term()}, {1, rig.put_f32(bias), std::move(addend), result});
        });
      }
    }
  }
}

/// An f32 master weight may be rounded to the back end's element, but only to the nearest value.
template <Backend B>
void check_matmul_of_master_weights(Rig<B>& rig) {
  constexpr Index size = 53;
  const Matrix weight = rig.random(size, size) * (1.0 / 3);
  const auto master = rig.put_f32(weight);
  const auto identity = rig.put(Matrix(size, size, [](Index i, Index j) { return i == j ? 1 : 0; }));
  const auto expect_product = [&](const detail::Product<typename B::Tensor>& term, const Matrix& want) {
    EXPECT_TRUE(
        is_near(rig.get(matmul(rig.backend, {term}, {.element = Element::f32})), want, 1e-7, rig.rounding()));
  };
  expect_product({identity, master}, weight);
  expect_product({identity, master, detail::Transposed::right}, weight.transposed());
  expect_product({master, identity}, weight);
  expect_product({master, identity, detail::Transposed::left}, weight.transposed());
}

template <Backend B>
void check_matmul_of_two_terms(Rig<B>& rig) {
  using Tensor = typename B::Tensor;
  // In the deep ones, a block of the depth holds the end of the first term and the start of the second.
  const std::array<std::array<Index, 4>, 8> sizes{{{1, 40, 3, 21},
                                                   {1, 40, 8, 24},
                                                   {33, 24, 8, 48},
                                                   {17, 29, 8, 53},
                                                   {9, 700, 16, 49},
                                                   {9, 5, 700, 18},
                                                   {5, 0, 4, 7},
                                                   {5, 0, 0, 7}}};
  for (const auto& [rows, depth, rank, cols] : sizes) {
    for (std::size_t form = 0; form < 9; ++form) {
      SCOPED_TRACE(detail::cat(Shape{rows, depth, rank, cols}, ", transposes ", form / 3, " and ", form % 3));
      const auto base = random_factors(rig, rows, depth, cols, transposes[form / 3], rig.element,
                                       float_elements[(form + form / 3) % 3]);
      const auto update =
          random_factors(rig, rows, rank, cols, transposes[form % 3], rig.element, Element::f32);
      const bool has_bias = form % 4 != 0;
      const Matrix bias = has_bias ? rig.random(1, cols) : Matrix(1, cols);
      rig.expect_sum((base.want + update.want) * -0.75 + bias, rig.element, sum_tolerance(depth + rank),
                     [&](Tensor addend) {
                       return matmul(rig.backend, {base.term(), update.term()},
                                     {-0.75F, has_bias ? rig.put_f32(bias) : Tensor{}, std::move(addend)});
                     });
    }
  }
}

inline Matrix log_softmax(Matrix logits) {
  for (Index i = 0; i < logits.rows; ++i) {
    double total = 0;
    for (Index j = 0; j < logits.cols; ++j) total += std::exp(logits(i, j));
    for (Index j = 0; j < logits.cols; ++j) logits(i, j) -= std::log(total);
  }
  return logits;
}

template <Backend B>
void check_head(Rig<B>& rig) {
  using Tensor = typename B::Tensor;
  struct Case {
    Index rows, width, vocabulary;
    double spread;
    Element element;
  };
  // 801 rows take several chunks, and a spread of 64 gives logits whose exponentials overflow fp32.
  for (const Case& c : {Case{0, 5, 11, 1, Element::f32}, Case{1, 5, 1, 1, Element::f32},
                        Case{801, 5, 37, 2, Element::f32}, Case{3, 9, 8300, 2, Element::bf16},
                        Case{5, 9, 300, 2, Element::f16}, Case{6, 9, 50, 64, Element::f32}}) {
    SCOPED_TRACE(Shape({c.rows, c.width, c.vocabulary}));
    const Matrix x = rig.random(c.rows, c.width) * c.spread;
    const Matrix weight = rig.random(c.vocabulary, c.width, c.element);
    const Matrix d_out = rig.random(c.rows, 1);
    const Ids targets = rig.random_ids(c.rows, c.vocabulary);
    const Matrix all = log_softmax(product(x, weight.transposed()));
    const Matrix want(c.rows, 1, [&](Index i, Index) { return all(i, targets[i]); });
    const Matrix d_logits(c.rows, c.vocabulary, [&](Index i, Index v) {
      return d_out(i, 0) * ((v == targets[i] ? 1 : 0) - std::exp(all(i, v)));
    });

    const double tolerance = 1e-5 * c.spread;
    const auto backward = [&](Tensor d_weight, bool trains) {
      return head_backward(rig.backend, rig.put(x), rig.put(weight, c.element), rig.put(targets),
                           rig.put_f32(d_out), std::move(d_weight), trains);
    };
    EXPECT_TRUE(rig.near(head_forward(rig.backend, rig.put(x), rig.put(weight, c.element), rig.put(targets)),
                         want, tolerance));
    const auto frozen = backward({}, false);
    EXPECT_TRUE(rig.near(frozen.log_probs, want, tolerance));
    // The logits' gradient is a side of two products, which may round it.
    EXPECT_EQ(frozen.log_probs.element(), Element::f32);
    EXPECT_EQ(frozen.x.element(), rig.element);
    EXPECT_TRUE(rig.near(frozen.x, product(d_logits, weight), tolerance + rig.rounding()));
    EXPECT_FALSE(frozen.weight);
    // A word's gradient sums those roundings over the rows that have it as their target.
    const double roundings = rig.has_a_head_in_one_element() ? std::sqrt(1.0 * c.rows / c.vocabulary) : 0;
    const double of_words = tolerance + std::max(2.0, roundings) * rig.rounding() * c.spread;
    rig.expect_sum(product(d_logits.transposed(), x), Element::f32, of_words,
                   [&](Tensor addend) { return backward(std::move(addend), true).weight; });

    if (c.vocabulary == 1) continue;
    const Ids chosen{static_cast<std::int32_t>(c.vocabulary - 1), 0, 4};
    const auto to_chosen = [&](Tensor addend) {
      return head_backward_to_chosen(rig.backend, rig.put(x), rig.put(weight, c.element), rig.put(targets),
                                     rig.put_f32(d_out), rig.put(chosen), std::move(addend));
    };
    EXPECT_TRUE(rig.near(to_chosen({}).x, rig.get(frozen.x), 0));
    const Matrix d_chosen(3, c.rows, [&](Index k, Index i) { return d_logits(i, chosen[k]); });
    rig.expect_sum(product(d_chosen, x), Element::f32, of_words,
                   [&](Tensor addend) { return to_chosen(std::move(addend)).weight; });
  }
}

template <Backend B>
void check_head_with_an_update(Rig<B>& rig) {
  for (const Index rows : {1, 801}) {
    const Matrix x = rig.random(rows, 5), weight = rig.random(37, 5, Element::bf16);
    const Matrix low = rig.random(rows, 3), up = rig.random(37, 3), d_out = rig.random(rows, 1);
    const Ids targets = rig.random_ids(rows, 37);
    const Matrix all = log_softmax(product(x, weight.transposed()) + product(low, up.transposed()));
    const Matrix want(rows, 1, [&](Index i, Index) { return all(i, targets[i]); });
    const Matrix d_logits(rows, 37, [&](Index i, Index v) {
      return d_out(i, 0) * ((v == targets[i] ? 1 : 0) - std::exp(all(i, v)));
    });

    const auto states = rig.put(x), table = rig.put(weight, Element::bf16);
    const detail::HeadUpdate<typename B::Tensor> update{rig.put(low), rig.put_f32(up)};
    EXPECT_TRUE(rig.near(head_forward(rig.backend, states, table, rig.put(targets), update), want, 1e-5));
    const auto d =
        head_backward(rig.backend, states, table, rig.put(targets), rig.put_f32(d_out), {}, false, update);
    const double tolerance = 1e-5 + 2 * rig.rounding();
    EXPECT_TRUE(rig.near(d.x, product(d_logits, weight), tolerance));
    EXPECT_TRUE(rig.near(d.update.low, product(d_logits, up), tolerance));
    EXPECT_TRUE(rig.near(d.update.up, product(d_logits.transposed(), low), tolerance));

    const Ids likeliest = rig.get_ids(most_likely(rig.backend, states, table, update));
    for (Index i = 0; i < rows; ++i) {
      const auto row = all.values.begin() + i * all.cols;
      EXPECT_NEAR(all(i, likeliest[i]), *std::max_element(row, row + all.cols), 1e-5);
    }
  }
}

}  // namespace lathe::test
