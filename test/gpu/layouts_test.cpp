// The plain functions that work out what the vendors' libraries are told.
#include <algorithm>
#include <array>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/backend/gpu/attention/fused_call.hpp>
#include <lathe/backend/gpu/collective.hpp>
#include <lathe/backend/gpu/round_pieces.hpp>

#include "backend/conformance/attention.hpp"
#include "gpu/simulated/libraries.hpp"

namespace lathe::test::layouts_test {
namespace {

using testing::ElementsAre;

// As in cuBLAS's manual: y = x · Wᵀ by rows is yᵀ = W · xᵀ by columns, where W lies transposed.
TEST(BlasCall, ALinearLayerIsTransposedByNormal) {
  const std::array<float, 3> places{};
  const detail::MatrixRef x = detail::matrix_of(&places[0], 7), weight = detail::matrix_of(&places[1], 7);
  float y = 0;
  const detail::BlasCall call =
      detail::blas_call(3, 5, {x, weight.transposed(), 7}, detail::output_to(&y, 5));
  const auto facts = [](const detail::BlasMatrix& m) {
    return std::tuple(m.data, m.rows, m.cols, m.leading, m.is_transposed);
  };
  EXPECT_EQ(facts(call.a), std::tuple(weight.data, 7, 5, 7, true));
  EXPECT_EQ(facts(call.b), std::tuple(x.data, 7, 3, 7, false));
  EXPECT_EQ(facts(call.d), std::tuple(reinterpret_cast<decltype(call.d.data)>(&y), 5, 3, 5, false));
}

TEST(BlasCall, GivesTheProductForAnyStridesAndBatches) {
  for (Index round = 0; round < 300; ++round) {
    const RandomKey key = RandomKey(11).fork(round);
    auto next = [&, draws = 0](Index bound) mutable { return static_cast<Index>(key.below(bound, draws++)); };
    const Index rows = 1 + next(4), depth = 1 + next(4), cols = 1 + next(4), batches = 1 + next(3);
    std::vector<float> memory(300), out(300);
    for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = static_cast<float>(key.below(9, 100 + i));
    const auto side = [&](Index height, Index width) {
      const bool is_flipped = next(2) == 1;
      const auto stored =
          detail::matrix_of(memory.data() + next(50), (is_flipped ? height : width) + next(3));
      return is_flipped ? stored.transposed() : stored;
    };
    const detail::MatrixRef left = side(rows, depth), right = side(depth, cols);
    const detail::MatrixOut to = detail::output_to(out.data(), cols + next(3));
    const detail::BatchStrides strides{batches, next(40), next(40), 50};
    const detail::BlasCall call = detail::blas_call(rows, cols, {left, right, depth}, to, 2, strides);
    check_blas_call(call);
    reference_blas(call);

    for (Index at = 0; at < batches * rows * cols; ++at) {
      const Index batch = at / (rows * cols), i = at / cols % rows, j = at % cols;
      float want = 0;
      for (Index k = 0; k < depth; ++k) {
        want += 2 * element_at(left.from(i, k).data, Element::f32, batch * strides.left) *
                element_at(right.from(k, j).data, Element::f32, batch * strides.right);
      }
      ASSERT_EQ(out[batch * strides.out + i * to.row_stride + j], want) << "round " << round;
    }
  }
}

TEST(RoundPieces, CutAnOddVocabularyAndNeverTheTokens) {
  constexpr Index tokens = 1027, width = 3, words = 1025;
  std::vector<float> memory(tokens * words);
  const detail::MatrixRef narrow = detail::matrix_of(memory.data(), width);
  const detail::MatrixRef logits = detail::matrix_of(memory.data(), words);
  const auto pieces = [&](Index rows, Index cols, const detail::GemmTerm& whole) {
    std::vector<Shape> sizes;
    detail::for_each_round_piece({rows, cols, {&whole, 1}, detail::output_to(memory.data(), cols)},
                                 [&](const detail::Gemm& piece) {
                                   for (const detail::GemmTerm& term : piece.terms)
                                     sizes.push_back({piece.rows, term.depth, piece.cols});
                                 });
    return sizes;
  };
  EXPECT_THAT(pieces(tokens, words, {narrow, narrow.transposed(), width}),
              ElementsAre(Shape{tokens, width, 1024}, Shape{tokens, width, 1}));
  EXPECT_THAT(pieces(tokens, width, {logits, narrow, words}),
              ElementsAre(Shape{tokens, 1024, width}, Shape{tokens, 1, width}));
  EXPECT_THAT(pieces(words, width, {logits.transposed(), narrow, tokens}),
              ElementsAre(Shape{1024, tokens, width}, Shape{1, tokens, width}));
}

TEST(AttentionTiles, CoverEachQueryOnceWithAllItsKeysAndWithinTheirRoom) {
  for (Index round = 0; round < 200; ++round) {
    const RandomKey key = RandomKey(12).fork(round);
    const auto draw = [&](Index bound, Index place) { return static_cast<Index>(key.below(bound, place)); };
    const AttentionSpec spec{64, 64, 8, 1, round % 3 == 0 ? draw(900, 0) : 0};
    Sequences sequences;
    Index tokens = 0, key_rows = 0;
    for (Index i = 0; i <= draw(6, 1); ++i) {
      const Index length = draw(round % 5 == 0 ? 9000 : 300, 10 + i), past = round % 2 * draw(500, 20 + i);
      sequences.push_back({tokens, length, key_rows, past});
      tokens += length;
      key_rows += past + length;
    }
    const Index room = detail::tile_room(spec, tokens, key_rows);
    Index next = 0;
    for (const detail::AttentionTile& tile : detail::attention_tiles(spec, sequences, room)) {
      ASSERT_EQ(tile.token, next) << "round " << round;
      ASSERT_LE(spec.kv_heads * tile.queries * tile.stride(), room);
      ASSERT_LE(tile.key_row + tile.keys, key_rows);
      for (; next < tile.token + tile.queries; ++next) {
        const auto own =
            *std::ranges::find_if(sequences, [&](auto each) { return next < each.begin + each.length; });
        const Index last = own.key_begin + own.past + next - own.begin;
        ASSERT_LT(last, tile.key_row + tile.keys);
        ASSERT_LE(tile.key_row, std::max(own.key_begin, spec.window > 0 ? last + 1 - spec.window : 0));
      }
    }
    EXPECT_EQ(next, tokens);
  }
}

detail::AttentionCall call_over(const Sequences& sequences, const AttentionSpec& spec = {4, 2, 16}) {
  return {spec, sequences, detail::DropoutMask({}), {nullptr, Element::bf16}, {}, {}, {}, nullptr, 0};
}

// As cuDNN's manual has packed sequences: strides of (batch, length, heads, size), and offsets in elements.
TEST(FusedShape, RaggedSequencesHaveOffsetsAndRoundedSizes) {
  const Sequences sequences = back_to_back({3, 0, 200, 1});
  const detail::FusedShape shape = detail::fused_shape(call_over(sequences), true).value();
  EXPECT_THAT(shape.queries().sizes, ElementsAre(4, 4, 256, 16));
  EXPECT_THAT(shape.queries().strides, ElementsAre(256 * 64, 16, 64, 1));
  EXPECT_THAT(shape.keys().strides, ElementsAre(256 * 32, 16, 32, 1));
  EXPECT_THAT(shape.statistics().strides, ElementsAre(256 * 4, 1, 4, 1));

  const std::vector<std::byte> table = detail::SequenceOffsets::table(shape, sequences);
  const auto offsets = detail::SequenceOffsets::in(table.data(), shape);
  EXPECT_THAT(std::vector(offsets.lengths, offsets.lengths + 4), ElementsAre(3, 200, 1, 0));
  EXPECT_THAT(std::vector(offsets.keys, offsets.keys + 5),
              ElementsAre(0, 3 * 32, 203 * 32, 204 * 32, 204 * 32));
}

TEST(FusedShape, EqualSequencesAreDenseWithStatisticsByHead) {
  const detail::FusedShape shape =
      detail::fused_shape(call_over(back_to_back({384, 384, 384})), true).value();
  EXPECT_FALSE(shape.is_ragged);
  EXPECT_THAT(shape.statistics().sizes, ElementsAre(3, 4, 384, 1));
  EXPECT_THAT(shape.statistics().strides, ElementsAre(4 * 384, 384, 1, 1));
}

TEST(FusedShape, LeavesToTheTilesWhatCudnnLacks) {
  const Sequences rows = back_to_back({9, 5});
  EXPECT_FALSE(detail::fused_shape(call_over(rows, {4, 2, 10}), true));
  EXPECT_FALSE(detail::fused_shape(call_over(rows, {4, 2, 16, 1, 0, 8}), true));
  EXPECT_FALSE(detail::fused_shape(call_over({{0, 9, 0, 3}}), true));
  EXPECT_FALSE(detail::fused_shape(call_over(back_to_back({1, 1})), true));
  const Sequences lopsided = back_to_back({2000, 9, 9, 9, 9});
  EXPECT_TRUE(detail::fused_shape(call_over(lopsided), true));
  EXPECT_FALSE(detail::fused_shape(call_over(lopsided), false)) << "its padding would outgrow the plan";
}

TEST(Collectives, EqualPiecesTakeOneAndOthersOneEach) {
  using Kind = detail::Collective::Kind;
  std::array<std::byte, 64> memory{};
  const auto listed = [&](const std::vector<Index>& bounds) {
    std::vector<detail::Collective> all;
    add_collectives(all, Kind::reduce_scatter, Kind::reduce, memory.data(), bounds, 4);
    std::vector<std::tuple<Kind, Index, Index, int>> facts;
    facts.reserve(all.size());
    for (const auto& each : all)
      facts.emplace_back(each.kind, each.data - memory.data(), each.bytes, each.root);
    return facts;
  };
  EXPECT_THAT(listed({0, 2, 4, 6}), ElementsAre(std::tuple(Kind::reduce_scatter, 0, 8, 0)));
  EXPECT_THAT(listed({0, 3, 3, 5}),
              ElementsAre(std::tuple(Kind::reduce, 0, 12, 0), std::tuple(Kind::reduce, 12, 8, 2)));
}

}  // namespace
}  // namespace lathe::test::layouts_test
