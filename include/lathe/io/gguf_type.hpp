// The types in which a GGUF file holds its matrices.
#pragma once

#include <array>
#include <string_view>

namespace lathe {

enum class GgufType {
  f32,
  f16,
  bf16,
  q8_0,  ///< blocks of 32 eight-bit integers, each block with an f16 scale
  q4_0   ///< the same with four bits
};

constexpr std::array<std::string_view, 5> value_names(GgufType /*tag*/) {
  return {"f32", "f16", "bf16", "q8_0", "q4_0"};
}

}  // namespace lathe
