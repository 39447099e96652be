// The element types of stored tensors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

enum class DType { f32, bf16, f16, f64, f8_e4m3, f8_e5m2, boolean, u8, i8, u16, i16, u32, i32, u64, i64 };

struct TensorInfo {
  std::string name{};
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape{};  ///< Row-major; empty for a scalar.
};

namespace detail {

struct DTypeFacts {
  std::string_view name;
  std::size_t bytes;
};

// In the order of DType.
inline constexpr auto dtype_facts = std::to_array<DTypeFacts>({{"F32", 4},
                                                               {"BF16", 2},
                                                               {"F16", 2},
                                                               {"F64", 8},
                                                               {"F8_E4M3", 1},
                                                               {"F8_E5M2", 1},
                                                               {"BOOL", 1},
                                                               {"U8", 1},
                                                               {"I8", 1},
                                                               {"U16", 2},
                                                               {"I16", 2},
                                                               {"U32", 4},
                                                               {"I32", 4},
                                                               {"U64", 8},
                                                               {"I64", 8}});
static_assert(dtype_facts.size() == static_cast<std::size_t>(DType::i64) + 1);

}  // namespace detail

/// As safetensors spells it: "BF16".
constexpr std::string_view dtype_name(DType dtype) {
  return detail::dtype_facts[static_cast<std::size_t>(dtype)].name;
}

/// Bytes per element.
constexpr std::size_t dtype_size(DType dtype) {
  return detail::dtype_facts[static_cast<std::size_t>(dtype)].bytes;
}

}  // namespace lathe
