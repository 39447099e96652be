// Wrong shapes stop an op before it launches, with the op, the rule and what arrived.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/conformance/attention.hpp"
#include "backend/conformance/rig.hpp"

namespace lathe::test {

inline std::string error_of(const std::function<void()>& op) {
  try {
    op();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

template <Backend B>
void check_shape_errors(Rig<B>& rig) {
  const B& b = rig.backend;
  const auto x = rig.put_f32(Matrix(2, 4)), y = rig.put_f32(Matrix(3, 5)), tall = rig.put_f32(Matrix(4, 3));
  const auto qkv = rig.put(Matrix(2, 4));
  const auto two_ids = rig.put(Ids{0, 1}), three_ids = rig.put(Ids{0, 1, 0});
  const auto attend = [&](const AttentionSpec& spec, const Sequences& sequences) {
    return error_of([&] { attention_forward(b, spec, sequences, {}, {qkv, qkv, qkv}); });
  };

  EXPECT_EQ(error_of([&] { matmul(b, {{x, y}}, {}); }),
            "matmul: the right side's inner size must be the left's (4), got 3");
  EXPECT_EQ(error_of([&] { matmul(b, {{x, tall}, {tall, y}}, {}); }),
            "matmul: products must have one shape ((2, 3)), got (4, 5)");
  EXPECT_EQ(error_of([&] { matmul(b, {}, {}); }), "matmul: takes 1 to 2 products, got 0");
  EXPECT_EQ(error_of([&] { matmul(b, {{x, tall}}, {.bias = x}); }),
            "matmul: the bias's length must be the result's width (3), got 8");
  EXPECT_EQ(error_of([&] { matmul(b, {{two_ids, x}}, {}); }),
            "matmul: takes floats, or q4 on the right, got i32 and f32");
  EXPECT_EQ(error_of([&] { matmul(b, {{x, tall}}, {.element = Element::q4}); }),
            "matmul: the result must be f32, bf16 or f16, got q4");
  EXPECT_EQ(error_of([&] { scale_add(b, x, 1, y); }), "an addend must have the result's rows (2), got 3");
  EXPECT_EQ(error_of([&] { multiply_add(b, x, y, {}); }),
            "multiply: y must have x's shape ((2, 4)), got (3, 5)");
  EXPECT_EQ(error_of([&] { norm_forward(b, {}, x, y, {}); }),
            "norm: the gain's length must be x's width (4), got 15");
  EXPECT_EQ(error_of([&] { norm_forward(b, {.groups = 3}, x, y, {}); }),
            "norm: the groups must divide x's width (4), got 3");
  EXPECT_EQ(error_of([&] { put_rows(b, y, two_ids, x); }),
            "put_rows: there must be a row for each id ((2, 5)), got (2, 4)");
  EXPECT_EQ(error_of([&] { activation_forward(b, Activation::silu, x, y); }),
            "activation: the multiplier must have x's shape ((2, 4)), got (3, 5)");
  EXPECT_EQ(error_of([&] { apply_dropout(b, {0.5F, three_ids}, x); }),
            "dropout: x must have a row for each token (3), got 2");
  EXPECT_EQ(error_of([&] { rotate(b, x, y, false); }),
            "rotary: x must have a row for each position (3), got 2");
  EXPECT_EQ(error_of([&] { head_forward(b, x, y, two_ids); }),
            "head: the weight must have x's width (4), got 5");
  EXPECT_EQ(error_of([&] { head_forward(b, x, x, three_ids); }),
            "head: there must be a target for each row (2), got 3");
  EXPECT_EQ(error_of([&] { scatter_rows(b, x, three_ids, 2, {}); }),
            "scatter: there must be an id for each row (2), got 3");
  EXPECT_EQ(error_of([&] { broadcast_to(b, x, {3, 4}); }),
            "broadcast: x must have one row, or the result's (3), got 2");
  EXPECT_EQ(error_of([&] { read_columns(b, x, 3, 2); }),
            "block: (2, 2) at row 0, column 3 must lie inside (2, 4)");
  EXPECT_EQ(error_of([&] { add_to_block(b, y, 2, 0, x); }),
            "block: (2, 4) at row 2, column 0 must lie inside (3, 5)");
  EXPECT_EQ(error_of([&] { write_floats(b, x, 7, std::vector<float>(2)); }),
            "transfer: 2 elements from 7 must lie inside (2, 4)");
  EXPECT_EQ(error_of([&] { adamw_update(b, {}, {x, x, x}, y, x); }),
            "AdamW: the state must have the gradient's size (15), got 8");
  const auto codes = zeros(b, Element::u8, {2, 4});
  EXPECT_EQ(error_of([&] { adamw_update(b, {}, {x, codes, codes}, x, x); }),
            "AdamW: 8-bit moments must have a scale for each block (1), got 0");
  EXPECT_EQ(error_of([&] { adafactor_update(b, {}, {x, x, x}, x, x); }),
            "Adafactor: each row must have an average (2), got 8");
  EXPECT_EQ(error_of([&] { gather_rows(b, x, x); }),
            "a tensor must hold the op's element type (i32), got f32");
  EXPECT_EQ(attend({3, 2, 2}, {{0, 2}}),
            "attention: the heads must be a multiple of the key heads (4), got 3");
  EXPECT_EQ(attend({2, 2, 3}, {{0, 2}}), "attention: q's width must be heads · head size (6), got 4");
  EXPECT_EQ(attend({2, 2, 2}, {{0, 1}}), "attention: q must have a row for each token (1), got 2");
  EXPECT_EQ(attend({2, 2, 2}, {{0, 2, 0, 1}}),
            "attention: k must reach the sequence's last key (row 3), got 2");
}

}  // namespace lathe::test
