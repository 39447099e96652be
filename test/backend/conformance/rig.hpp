// A back end under test, with seeded inputs and a way to compare its tensors with matrices.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/backend/concept.hpp>
#include <lathe/core/random.hpp>

#include "backend/conformance/matrix.hpp"

namespace lathe::test {

using Ids = std::vector<std::int32_t>;

template <Backend B>
class Rig {
 public:
  using Tensor = typename B::Tensor;

  explicit Rig(B engine) : backend(std::move(engine)) {}

  /// Uniform in [−1, 1), and exact in `element`.
  Matrix random(Index rows, Index cols, Element element = Element::f32) {
    const RandomKey key = next_key();
    return {rows, cols, [&](Index i, Index j) {
              const float value = 2 * key.uniform(i * cols + j) - 1;
              return element == Element::bf16 ? float(BFloat16(value)) : value;
            }};
  }

  Ids random_ids(Index count, Index bound) {
    const RandomKey key = next_key();
    Ids ids(count);
    for (Index i = 0; i < count; ++i) ids[i] = static_cast<std::int32_t>(key.below(bound, i));
    return ids;
  }

  Tensor put(const Matrix& x, Element element = Element::f32) const {
    const std::vector<float> values(x.values.begin(), x.values.end());
    return write_floats(backend, zeros(backend, element, {x.rows, x.cols}), 0, values);
  }
  Tensor put(const Ids& ids) const { return upload_ids(backend, ids); }

  Matrix get(const Tensor& x) const {
    std::vector<float> values(x.shape().elements());
    read_floats(backend, x, 0, values);
    Matrix out(x.shape().rows(), x.shape().cols());
    out.values.assign(values.begin(), values.end());
    return out;
  }

  Ids get_ids(const Tensor& x) const {
    Ids ids(x.shape().elements());
    read_ids(backend, x, ids);
    return ids;
  }

  testing::AssertionResult near(const Tensor& got, const Matrix& want, double tolerance = 2e-6) const {
    return is_near(get(got), want, tolerance);
  }

  /// Checks that `op(addend)` is `want` plus the addend: with none, with one that it may overwrite, and with
  /// one that it may not.
  void expect_sum(const Matrix& want, double tolerance, const std::function<Tensor(Tensor)>& op) {
    const Matrix addend = random(want.rows, want.cols);
    const Tensor shared = put(addend);
    const Matrix in_place = get(op(put(addend)));
    EXPECT_TRUE(near(op({}), want, tolerance)) << "with no addend";
    EXPECT_TRUE(is_near(in_place, want + addend, tolerance)) << "with an addend moved in";
    EXPECT_TRUE(near(op(shared), in_place, 0)) << "sharing the addend changed the result";
    EXPECT_TRUE(near(shared, addend, 0)) << "a shared addend was overwritten";
  }

  const B backend;

 private:
  RandomKey next_key() { return RandomKey(2024).fork(draws_++); }

  std::uint64_t draws_ = 0;
};

/// Empty, tiny, just off a vector's width, and large enough for several threads.
inline const std::vector<std::pair<Index, Index>> awkward_sizes{{0, 5},  {1, 1},   {1, 37},  {7, 1},
                                                                {5, 15}, {33, 17}, {67, 259}};

}  // namespace lathe::test
