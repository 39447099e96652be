// The instruction sets. A kernel is written once, on the compiler's vector types or as a plain loop, and
// `run` compiles it inside a function that may use that set. No compiler flag is needed for any of them.
#pragma once

#include <cstdint>

#include <lathe/core/portable.hpp>
#include <lathe/core/scalar.hpp>
#include <lathe/core/shape.hpp>

#ifdef __clang__  // which warns of each loop that stays scalar, as those that call libm must
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

namespace lathe::detail {

// A register tile is `tile_rows` × `tile_vectors` sums. With a row of the right side and one broadcast value
// of the left, it fills the set's registers.

/// SSE2 on x86-64, NEON on Arm, and whatever the compiler makes of it elsewhere.
struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));
  static constexpr int lanes = 4, tile_rows = 6, tile_vectors = 2;

  template <class F>
  __attribute__((flatten, noinline)) static void run(const F& f) {
    f();
  }
};

#ifdef __x86_64__
#define LATHE_X86_TARGET(features) target(features),
#else
#define LATHE_X86_TARGET(features)
#endif
#ifdef __clang__  // which would split the vectors in two when tuning for some CPUs
#define LATHE_WHOLE_VECTORS min_vector_width(512),
#else
#define LATHE_WHOLE_VECTORS
#endif

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Halves = std::uint16_t __attribute__((vector_size(16)));
  static constexpr int lanes = 8, tile_rows = 6, tile_vectors = 2;

  template <class F>
  __attribute__((LATHE_X86_TARGET("avx2,fma") flatten, noinline)) static void run(const F& f) {
    f();
  }
};

struct Avx512 {
  using Floats = float __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));
  using Halves = std::uint16_t __attribute__((vector_size(32)));
  static constexpr int lanes = 16, tile_rows = 8, tile_vectors = 3;

  template <class F>
  __attribute__((LATHE_X86_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma") LATHE_WHOLE_VECTORS flatten,
                 noinline)) static void
  run(const F& f) {
    f();
  }
};

#undef LATHE_X86_TARGET
#undef LATHE_WHOLE_VECTORS

// memcpy would give the loads an integer type, and GCC would then spill the AVX-512 tile's operands.
template <class Vector>
struct __attribute__((packed, may_alias)) Unaligned {
  Vector value;
};

// Vectors go by reference: by value, their calling convention would depend on the instruction set.

template <class Simd>
LATHE_INLINE void load(typename Simd::Floats& to, const float* from) {
  to = reinterpret_cast<const Unaligned<typename Simd::Floats>*>(from)->value;
}

template <class Simd>
LATHE_INLINE void load(typename Simd::Floats& to, const BFloat16* from) {
  const typename Simd::Halves halves = reinterpret_cast<const Unaligned<typename Simd::Halves>*>(from)->value;
  to = reinterpret_cast<typename Simd::Floats>(__builtin_convertvector(halves, typename Simd::Words) << 16);
}

template <class Simd>
LATHE_INLINE void store(float* to, const typename Simd::Floats& from) {
  reinterpret_cast<Unaligned<typename Simd::Floats>*>(to)->value = from;
}

}  // namespace lathe::detail
