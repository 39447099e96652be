// A kernel's form for GPUs: each thread moves 8 neighbouring elements in loads and stores of 16 bytes, and
// computes on them in registers.
#pragma once

#include <cstdint>
#include <type_traits>

#include <lathe/backend/gpu/grid.hpp>
#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/core/scalar.hpp>

// A loop over a pack must be unrolled, or the pack would leave the registers.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define LATHE_UNROLL _Pragma("unroll")
#else
#define LATHE_UNROLL
#endif

namespace lathe::detail {

/// A specialisation holds the kernel as `k`, and has `fits(extent)`, `grid(extent)` and the call that its
/// grid takes. A kernel that has none, or does not fit, runs as it is on Teams.
template <class Kernel>
struct Wide {};

/// For a kernel with short rows and several sums, whose loads are wide enough as they are.
template <class Kernel>
struct OnWarps {
  Kernel k;

  bool fits(Extent /*extent*/) const { return true; }
  Warps grid(Extent extent) const { return {extent.rows, extent.width}; }

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    k(row, lanes);
  }
};

inline constexpr int pack_width = 8;

struct Pack {
  float values[pack_width];

  LATHE_KERNEL float operator[](int j) const { return values[j]; }
};

struct __attribute__((may_alias, aligned(16))) SixteenBytes {
  std::uint32_t words[4];
};

/// Whether packs tile so many elements from each of `starts`, which may be null.
template <class... Elements>
bool is_packed(Index elements, const Elements*... starts) {
  return elements % pack_width == 0 && ((reinterpret_cast<std::uintptr_t>(starts) % 16 == 0) && ...);
}

inline Threads thread_per_pack(Index elements) { return {elements / pack_width}; }
inline Threads thread_per_pack(Extent extent) { return thread_per_pack(extent.rows * extent.width); }

// The scalars' own conversions take up to 15 instructions, where a GPU has one.
template <class T>
LATHE_KERNEL float widen_half(std::uint16_t bits) {
  if constexpr (std::is_same_v<T, Float16>) {
#if defined(__CUDA_ARCH__)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#elif defined(__HIP_DEVICE_COMPILE__)
    return bit_cast<_Float16>(bits);
#endif
  }
  return float(bit_cast<T>(bits));
}

template <class T>
LATHE_KERNEL std::uint32_t narrow_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint32_t pair;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  const auto narrow = [](float value) -> std::uint32_t {
    if constexpr (std::is_same_v<T, Float16>) {
#if defined(__CUDA_ARCH__)
      std::uint16_t bits;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
      return bits;
#elif defined(__HIP_DEVICE_COMPILE__)
      return bit_cast<std::uint16_t>(static_cast<_Float16>(value));
#endif
    }
    return T(value).bits;
  };
  return narrow(low) | narrow(high) << 16;
#endif
}

template <class F>
LATHE_KERNEL Pack pack_of(const F& value) {
  Pack pack;
  LATHE_UNROLL
  for (int j = 0; j < pack_width; ++j) pack.values[j] = value(j);
  return pack;
}

template <class F>
LATHE_KERNEL float sum_over_pack(const F& value) {
  const Pack x = pack_of(value);
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

template <class T>
LATHE_KERNEL Pack load_pack(const T* from) {
  const auto* bytes = reinterpret_cast<const SixteenBytes*>(from);
  if constexpr (std::is_same_v<T, float>) {
    const SixteenBytes halves[2]{bytes[0], bytes[1]};
    return pack_of([&](int j) { return bit_cast<float>(halves[j / 4].words[j % 4]); });
  } else {
    const SixteenBytes pairs = *bytes;
    return pack_of(
        [&](int j) { return widen_half<T>(static_cast<std::uint16_t>(pairs.words[j / 2] >> (j % 2 * 16))); });
  }
}

/// All `absent`, if there is no tensor.
template <class T>
LATHE_KERNEL Pack load_pack_or(const T* tensor, Index at, float absent) {
  return tensor != nullptr ? load_pack(tensor + at) : pack_of([&](int) { return absent; });
}

template <class T, class F>
LATHE_KERNEL void store_pack(T* to, const F& value) {
  const Pack x = pack_of(value);
  auto* bytes = reinterpret_cast<SixteenBytes*>(to);
  if constexpr (std::is_same_v<T, float>) {
    const auto word = [&](int j) { return bit_cast<std::uint32_t>(x[j]); };
    bytes[0] = SixteenBytes{{word(0), word(1), word(2), word(3)}};
    bytes[1] = SixteenBytes{{word(4), word(5), word(6), word(7)}};
  } else {
    const auto pair = [&](int j) { return narrow_pair<T>(x[j], x[j + 1]); };
    *bytes = SixteenBytes{{pair(0), pair(2), pair(4), pair(6)}};
  }
}

/// Of a 4-bit tensor. `first` is a multiple of 8, so the pack has one scale.
LATHE_KERNEL Pack load_four_bit_pack(const std::byte* tensor, Index first) {
  using Word __attribute__((may_alias)) = std::uint32_t;
  const QuantizedView view(tensor);
  const std::uint32_t codes = *reinterpret_cast<const Word*>(view.codes() + first / 2);
  const float scale = view.scale(first >> view.block_shift());
  return pack_of([&](int j) { return view.levels()[(codes >> (4 * (j ^ 1))) & 15] * scale; });
}

/// Where a thread's pack lies, in rows of `width` elements.
struct PackPlace {
  Index row;
  int column;

  LATHE_KERNEL PackPlace(Index pack, Index width)
      : row(pack * pack_width / width), column(static_cast<int>(pack * pack_width - row * width)) {}
};

}  // namespace lathe::detail
