// Four-bit weights: expanded whole, and as the right side of a product.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include <lathe/core/quantized.hpp>

#include "backend/conformance/matmul.hpp"
#include "backend/conformance/rig.hpp"

namespace lathe::test {

/// Random codes, levels and scales, and the matrix that they stand for.
struct QuantizedMatrix {
  detail::QuantizedLayout layout;
  std::vector<std::byte> bytes;
  Matrix values;

  QuantizedMatrix(Index rows, Index cols, int block_shift, detail::ScaleForm form, RandomKey key)
      : layout{rows * cols, block_shift, form}, bytes(layout.bytes()), values(rows, cols) {
    detail::QuantizedHeader header{{}, {}, 0.3F, layout};
    for (Index i = 0; i < 16; ++i) header.levels[i] = 2 * key.fork("levels").uniform(i) - 1;
    for (Index i = 0; i < 256; ++i) header.scale_levels[i] = 2 * key.fork("scale levels").uniform(i) - 1;
    place(0, 0, header);

    std::vector<double> scales(layout.blocks());
    for (Index block = 0; block < layout.blocks(); ++block)
      scales[block] = place_scale(header, block, key.fork("scales"));
    const RandomKey codes = key.fork("codes");
    for (Index i = 0; i < layout.elements; ++i) {
      const std::uint64_t code = codes.below(16, i);
      bytes[detail::QuantizedLayout::codes_at + i / 2] |=
          static_cast<std::byte>(i % 2 == 0 ? code << 4 : code);
      values.values[i] = header.levels[code] * scales[i >> block_shift];
    }
  }

  template <Backend B>
  typename B::Tensor upload(const B& backend) const {
    return upload_quantized(backend, Shape{values.rows, values.cols}, layout, bytes);
  }

 private:
  template <class Value>
  void place(Index offset, Index index, const Value& value) {
    std::memcpy(&bytes.at(offset + index * sizeof value), &value, sizeof value);
  }

  double place_scale(const detail::QuantizedHeader& header, Index block, RandomKey key) {
    const float scale = 2 * key.uniform(block) - 1;
    if (layout.scale_form == detail::ScaleForm::f32) {
      place(layout.scales_at(), block, scale);
      return scale;
    }
    if (layout.scale_form == detail::ScaleForm::f16) {
      place(layout.scales_at(), block, Float16(scale));
      return rounded(scale, Element::f16);
    }
    const auto code = static_cast<std::uint8_t>(key.below(256, block));
    const Index group = block / detail::QuantizedLayout::group_blocks;
    const float of_group = 0.2F + key.fork(group).uniform(0) / 2;
    place(layout.scales_at(), block, code);
    place(layout.groups_at(), group, of_group);
    return double{header.scale_levels[code]} * of_group + header.scale_offset;
  }
};

/// A block's shift, and the form of its scale.
inline constexpr std::array<std::pair<int, detail::ScaleForm>, 4> quantized_forms{
    {{6, detail::ScaleForm::nested},
     {5, detail::ScaleForm::f16},
     {6, detail::ScaleForm::f32},
     {8, detail::ScaleForm::nested}}};

template <Backend B>
void check_quantized_transfers(Rig<B>& rig) {
  for (const auto& [shift, form] : quantized_forms) {
    for (const Shape& shape : {Shape{1, 1}, Shape{3, 128}, Shape{7, 33}, Shape{131, 257}}) {
      SCOPED_TRACE(detail::cat(shape, ", blocks of ", 1 << shift, ", scale form ", static_cast<int>(form)));
      const QuantizedMatrix weight(shape.rows(), shape.cols(), shift, form, rig.next_key());
      const auto tensor = weight.upload(rig.backend);
      EXPECT_EQ(tensor.element(), Element::q4);
      EXPECT_TRUE(rig.near(tensor, weight.values, 2e-7));
      EXPECT_TRUE(rig.near(convert(rig.backend, tensor, Element::f32), weight.values, 2e-7));

      const Index offset = shape.elements() / 3;  // odd in some, so inside a byte
      std::vector<float> piece(shape.elements() / 2);
      read_floats(rig.backend, tensor, offset, piece);
      const auto first = weight.values.values.begin() + offset;
      EXPECT_THAT(piece, testing::Pointwise(testing::FloatNear(4e-7F),
                                            std::vector<float>(first, first + std::ssize(piece))));
    }
  }
}

template <Backend B>
void check_quantized_matmul(Rig<B>& rig) {
  using Tensor = typename B::Tensor;
  using detail::Transposed;
  // Where a width is odd, rows start inside a byte. The larger weights have several groups of scales.
  const std::array<std::array<Index, 3>, 8> sizes{{{1, 1, 1},
                                                   {1, 128, 192},
                                                   {1, 131, 77},
                                                   {7, 192, 128},
                                                   {13, 33, 47},
                                                   {5, 96, 50},
                                                   {9, 1301, 51},
                                                   {3, 40, 1100}}};
  for (const auto& [rows, depth, cols] : sizes) {
    for (const auto& [shift, form] : quantized_forms) {
      for (const Transposed transposed : transposes) {
        SCOPED_TRACE(detail::cat(Shape{rows, depth, cols}, ", blocks of ", 1 << shift, ", scale form ",
                                 static_cast<int>(form), ", transpose ", static_cast<int>(transposed)));
        const bool flips = transposed == Transposed::right;
        const QuantizedMatrix weight(flips ? cols : depth, flips ? depth : cols, shift, form, rig.next_key());
        const Matrix x = rig.random(rows, depth);
        const Factors<Tensor> base{rig.put(transposed == Transposed::left ? x.transposed() : x),
                                   weight.upload(rig.backend), transposed,
                                   product(x, flips ? weight.values.transposed() : weight.values)};
        const auto update = random_factors(rig, rows, 3, cols, transposed, rig.element, Element::f32);
        // Each expanded weight may be rounded to the back end's element.
        const double tolerance = sum_tolerance(depth) + rig.rounding() * std::sqrt(depth) / 2;
        EXPECT_TRUE(rig.near(matmul(rig.backend, {base.term()}, {}), base.want, tolerance));
        rig.expect_sum(base.want + update.want, rig.element, tolerance, [&](Tensor addend) {
          return matmul(rig.backend, {base.term(), update.term()}, {.addend = std::move(addend)});
        });
      }
    }
  }
}

}  // namespace lathe::test
