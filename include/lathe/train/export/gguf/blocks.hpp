// From floats to the bytes of a GGUF tensor, as ggml's reference code makes them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include <lathe/core/parallel.hpp>
#include <lathe/core/scalar.hpp>
#include <lathe/io/detail/convert.hpp>
#include <lathe/io/gguf.hpp>
#include <lathe/model/detail/sym_int4.hpp>

namespace lathe::detail {

struct EightBitBlock {
  Float16 scale;
  std::int8_t codes[sym_int4_block];

  explicit EightBitBlock(const float* values) {
    const float step = std::abs(extreme_of_block(values)) / 127;
    const float inverse = std::isinf(1 / step) ? 0 : 1 / step;
    scale = Float16(step);
    for (int i = 0; i < sym_int4_block; ++i)
      codes[i] = static_cast<std::int8_t>(std::round(values[i] * inverse));
  }
};

struct FourBitBlock {
  static constexpr int half = sym_int4_block / 2;

  Float16 scale;
  std::uint8_t pairs[half];  // the block's first half is in the low bits

  explicit FourBitBlock(const float* values) {
    std::int32_t codes[sym_int4_block];
    scale = code_sym_int4_block(values, codes);
    for (int i = 0; i < half; ++i) pairs[i] = static_cast<std::uint8_t>(codes[half + i] << 4 | codes[i]);
  }
};

static_assert(sizeof(EightBitBlock) == facts_of(GgufType::q8_0).block_bytes);
static_assert(sizeof(FourBitBlock) == facts_of(GgufType::q4_0).block_bytes);

template <class Block>
void store_blocks(std::span<const float> values, char* out) {
  for (std::size_t at = 0; at < values.size(); at += sym_int4_block, out += sizeof(Block)) {
    const Block block(&values[at]);
    std::memcpy(out, &block, sizeof block);
  }
}

template <class Half>
void store_halves(std::span<const float> values, char* out) {
  std::vector<Half> halves(values.size());
  convert_elements(values.data(), halves.data(), values.size());
  std::memcpy(out, halves.data(), std::span(halves).size_bytes());
}

/// `values` are finite, and fill whole blocks.
inline std::string gguf_bytes_from(GgufType type, std::span<const float> values) {
  std::string bytes(gguf_bytes(type, std::ssize(values)), '\0');
  constexpr auto chunk = static_cast<Index>(conversion_chunk);
  for_each_index_in_parallel(ceil_div(std::ssize(values), chunk), [&](Index index) {
    const auto part = values.subspan(index * chunk, std::min(chunk, std::ssize(values) - index * chunk));
    char* out = &bytes[gguf_bytes(type, index * chunk)];
    if (type == GgufType::f32) std::memcpy(out, part.data(), part.size_bytes());
    if (type == GgufType::f16) store_halves<Float16>(part, out);
    if (type == GgufType::bf16) store_halves<BFloat16>(part, out);
    if (type == GgufType::q8_0) store_blocks<EightBitBlock>(part, out);
    if (type == GgufType::q4_0) store_blocks<FourBitBlock>(part, out);
  });
  return bytes;
}

}  // namespace lathe::detail
