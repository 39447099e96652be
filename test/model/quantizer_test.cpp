// The quantisers and the reader of four-bit tensors, against bitsandbytes and gguf
// (test/reference/make_quantized.py).
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/core/random.hpp>
#include <lathe/model/detail/bitsandbytes.hpp>
#include <lathe/model/detail/quantizer.hpp>

#include "model/raw_tensors.hpp"
#include "support/files.hpp"

namespace lathe::test::quantizer_test {
namespace {

using detail::QuantizedBytes;
using testing::ElementsAreArray;
using testing::FloatNear;
using testing::Pointwise;

QuantizedBytes quantize(Quantization quantization, std::span<const float> values) {
  detail::Quantizer quantizer(quantization, std::ssize(values));
  quantizer.append(values);
  return std::move(quantizer).finish();
}

std::vector<float> expanded(const QuantizedBytes& tensor) {
  std::vector<float> values(tensor.layout().elements);
  tensor.expand(0, values);
  return values;
}

class Codes : public testing::Test {
 protected:
  const fs::path path = fixture("quantized/codes.safetensors");
  const WeightFiles files = WeightFiles::open_file(path);
  const std::vector<std::string> cases{"normal", "ties", "zeros", "single"};

  Shape shape_of(const std::string& name) const {
    const auto& sizes = files.find(name + ".values")->shape;
    return {sizes.at(0), sizes.at(1)};
  }

  std::vector<float> values_of(const std::string& name) const {
    std::vector<float> values(shape_of(name).elements());
    files.read(name + ".values", 0, values);
    return values;
  }

  QuantizedBytes packed(const std::string& name, const std::string& type) const {
    return detail::PackedWeight(files, name, shape_of(name), type).read(files);
  }
};

TEST_F(Codes, Nf4EqualsBitsAndBytes) {
  for (const std::string& name : cases) {
    SCOPED_TRACE(name);
    QuantizedBytes got = quantize(Quantization::nf4, values_of(name)), want = packed(name, "nf4");
    EXPECT_THAT(got.header().levels, ElementsAreArray(want.header().levels));
    EXPECT_THAT(got.header().scale_levels, ElementsAreArray(want.header().scale_levels));
    EXPECT_THAT(got.codes(), ElementsAreArray(want.codes()));
    // PyTorch sums the mean in an order that depends on the CPU, so its last bit may differ.
    const float last_bit = std::max(0x1p-22F * want.header().scale_offset, 1e-38F);
    EXPECT_NEAR(got.header().scale_offset, want.header().scale_offset, last_bit);
    EXPECT_THAT(got.groups(), Pointwise(FloatNear(4 * last_bit), want.groups()));
    EXPECT_THAT(got.scales<std::uint8_t>(), ElementsAreArray(want.scales<std::uint8_t>()));
  }
}

TEST_F(Codes, SymInt4EqualsQ4_0) {
  const RawTensors raw = read_raw_tensors(path);
  for (const std::string& name : cases) {
    SCOPED_TRACE(name);
    QuantizedBytes got = quantize(Quantization::sym_int4, values_of(name));
    const std::string& want = raw.at(name + ".q4_0").bytes;
    ASSERT_EQ(std::ssize(want), 18 * got.layout().blocks());
    for (Index i = 0; i < got.layout().elements; ++i) {
      // A block is an f16 scale, and 16 bytes that hold element j below element j + 16.
      const auto byte = [&](Index at) { return static_cast<std::uint8_t>(want[i / 32 * 18 + at]); };
      ASSERT_EQ(got.scales<Float16>()[i / 32].bits, byte(0) | byte(1) << 8) << i;
      ASSERT_EQ(got.view().code(i), (byte(2 + i % 16) >> (i % 32 < 16 ? 0 : 4)) & 15) << i;
    }
  }
}

TEST_F(Codes, OtherBlocksLevelsAndStorageExpandAsInBitsAndBytes) {
  EXPECT_THAT(expanded(packed("nf4_32", "nf4")), ElementsAreArray(values_of("nf4_32")));
  EXPECT_THAT(expanded(packed("fp4_256", "fp4")), Pointwise(FloatNear(1e-6F), values_of("fp4_256")));
}

/// Up to a few groups of blocks, at a scale from 1e-3 to 1e3.
std::vector<float> random_values(RandomKey key) {
  std::vector<float> values(1 + key.fork("size").below(key.fork("small").below(2, 0) == 0 ? 200 : 40'000, 0));
  const float scale = std::pow(10.0F, 6 * key.fork("scale").uniform(0) - 3);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = scale * (2 * key.uniform(i) - 1);
  return values;
}

TEST(Quantizer, GivesTheSameBytesHoweverTheValuesAreCut) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const RandomKey key(seed);
    const std::vector<float> values = random_values(key);
    for (const Quantization quantization : {Quantization::nf4, Quantization::sym_int4}) {
      detail::Quantizer quantizer(quantization, std::ssize(values));
      for (std::size_t done = 0, piece = 0; done < values.size(); ++piece) {
        const auto count = std::min<std::size_t>(values.size() - done, key.fork("cut").below(200, piece));
        quantizer.append(std::span(values).subspan(done, count));
        done += count;
      }
      const QuantizedBytes pieced = std::move(quantizer).finish(), whole = quantize(quantization, values);
      EXPECT_TRUE(std::ranges::equal(pieced.bytes(), whole.bytes())) << "seed " << seed;
    }
  }
}

TEST(Quantizer, ErrsByNoMoreThanItsWidestStepAllows) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const std::vector<float> values = random_values(RandomKey(seed));
    const float largest = detail::largest_magnitude(values.data(), std::ssize(values));
    // Half of NF4's gap above −1, with room for the nested scale's error; and Q4_0's whole step above 7.
    EXPECT_THAT(expanded(quantize(Quantization::nf4, values)), Pointwise(FloatNear(0.16F * largest), values));
    EXPECT_THAT(expanded(quantize(Quantization::sym_int4, values)),
                Pointwise(FloatNear(0.126F * largest), values));
  }
}

TEST(Quantizer, TakesExactlyItsTensorsElements) {
  const std::vector<float> values(65);
  EXPECT_THROW(detail::Quantizer(Quantization::nf4, 64).append(values), Error);
  EXPECT_THROW(detail::Quantizer(Quantization::nf4, 64).finish(), Error);
}

TEST(TransposedPieces, CoverAMatrixOfSeveralBands) {
  const Shape shape{1100, 1000};  // more than a band holds
  std::vector<float> values(shape.elements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  const TempDir scratch;
  SafetensorsWriter writer(scratch / "matrix", {{"m", DType::f32, {shape.rows(), shape.cols()}}});
  writer.append(values);
  writer.commit();

  Index pieces = 0, seen = 0, misplaced = 0;
  detail::for_each_transposed_piece(
      WeightFiles::open_file(scratch / "matrix"), "m", shape, [&](std::span<const float> piece) {
        ++pieces;
        for (const float value : piece) {
          misplaced += value != values[seen % shape.rows() * shape.cols() + seen / shape.rows()] ? 1 : 0;
          ++seen;
        }
      });
  EXPECT_GT(pieces, 1);
  EXPECT_EQ(seen, shape.elements());
  EXPECT_EQ(misplaced, 0);
}

}  // namespace
}  // namespace lathe::test::quantizer_test
