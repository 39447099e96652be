// The instruction sets. A kernel is written once, on the compiler's vector types or as a plain loop, and
// `run` compiles it inside a function that may use that set. No compiler flag is needed for any of them.
//
// A set may also have hooks for what the vector types cannot say. Kernels do without those that it lacks:
//   widen(floats, halves), narrow(halves, floats)   between f32 and a 16-bit type
//   look_up(floats, codes, table)                   table[code % 16] in each lane
//   fused_add(sums, word, words)                    sums += word · words, in the register that holds the sums
//   multiply_add(sums, word, words)                 makes the tile's 32-bit operands pairs of bf16
// Vectors go by reference: by value, their calling convention would depend on the instruction set.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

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
#ifdef __aarch64__
  static constexpr int lanes = 4, tile_rows = 6, tile_vectors = 4;

  // Volatile, or GCC moves the loads of later steps up until the sums spill.
  static void fused_add(Floats& sums, float word, const Floats& words) {
    asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sums) : "w"(words), "w"(word));
  }
#else
  static constexpr int lanes = 4, tile_rows = 6, tile_vectors = 2;
#endif

  template <class F>
  __attribute__((flatten, noinline)) static void run(const F& f) {
    f();
  }
};

/// AVX-512's sizes without its instructions, so that any CPU can test the code that depends on them.
struct SixteenLanes {
  using Floats = float __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));
  using Halves = std::uint16_t __attribute__((vector_size(32)));
  static constexpr int lanes = 16, tile_rows = 6, tile_vectors = 4;
};

#ifdef __x86_64__
#define LATHE_AVX2 "avx2,fma,f16c"
#define LATHE_AVX512 LATHE_AVX2 ",avx512f,avx512bw,avx512dq,avx512vl"
#define LATHE_AVX512_BF16 LATHE_AVX512 ",avx512bf16"
#ifdef __clang__  // which would split the vectors in two when tuning for some CPUs
#define LATHE_TARGET(features) __attribute__((target(features), min_vector_width(512)))
#else
#define LATHE_TARGET(features) __attribute__((target(features)))
#endif

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));
  using Halves = std::uint16_t __attribute__((vector_size(16)));
  static constexpr int lanes = 8, tile_rows = 6, tile_vectors = 2;

  template <class F>
  LATHE_TARGET(LATHE_AVX2)
  __attribute__((flatten, noinline)) static void run(const F& f) {
    f();
  }

  // Left to choose among the instruction's three forms, GCC shuffles the tile's registers and spills some.
  LATHE_TARGET(LATHE_AVX2) static void fused_add(Floats& sums, float word, const Floats& words) {
    asm("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+x"(sums) : "x"(_mm256_set1_ps(word)), "x"(words));
  }
  LATHE_TARGET(LATHE_AVX2) static void widen(Floats& to, const Float16* from) {
    to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  LATHE_TARGET(LATHE_AVX2) static void widen(Floats& to, const BFloat16* from) {
    const __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    to = _mm256_castsi256_ps(_mm256_slli_epi32(words, 16));
  }
  LATHE_TARGET(LATHE_AVX2) static void narrow(Float16* to, const Floats& from) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(from, _MM_FROUND_TO_NEAREST_INT));
  }
  LATHE_TARGET(LATHE_AVX2) static void look_up(Floats& to, const Words& codes, const float* table) {
    const auto index = reinterpret_cast<__m256i>(codes);
    to = _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), index),
                          _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), index),
                          _mm256_castsi256_ps(_mm256_slli_epi32(index, 28)));
  }
};

// The masked forms, with every lane on, spare GCC 12 a false warning about the plain forms' undefined input.
struct Avx512 : SixteenLanes {
  static constexpr __mmask16 all = 0xFFFF;

  template <class F>
  LATHE_TARGET(LATHE_AVX512)
  __attribute__((flatten, noinline)) static void run(const F& f) {
    f();
  }

  LATHE_TARGET(LATHE_AVX512) static void fused_add(Floats& sums, float word, const Floats& words) {
    asm("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+v"(sums) : "v"(_mm512_set1_ps(word)), "v"(words));
  }
  LATHE_TARGET(LATHE_AVX512) static void widen(Floats& to, const Float16* from) {
    to = _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
  LATHE_TARGET(LATHE_AVX512) static void widen(Floats& to, const BFloat16* from) {
    const __m512i words =
        _mm512_maskz_cvtepu16_epi32(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
    to = reinterpret_cast<Floats>(reinterpret_cast<Words>(words) << 16);
  }
  LATHE_TARGET(LATHE_AVX512) static void narrow(Float16* to, const Floats& from) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_maskz_cvtps_ph(all, from, _MM_FROUND_TO_NEAREST_INT));
  }
  LATHE_TARGET(LATHE_AVX512) static void look_up(Floats& to, const Words& codes, const float* table) {
    to = _mm512_maskz_permutexvar_ps(all, reinterpret_cast<__m512i>(codes), _mm512_loadu_ps(table));
  }
};

struct Avx512Bf16 : Avx512 {
  template <class F>
  LATHE_TARGET(LATHE_AVX512_BF16)
  __attribute__((flatten, noinline)) static void run(const F& f) {
    f();
  }

  using Avx512::narrow;
  LATHE_TARGET(LATHE_AVX512_BF16) static void narrow(BFloat16* to, const Floats& from) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        reinterpret_cast<__m256i>(_mm512_maskz_cvtneps_pbh(all, from)));
  }
  LATHE_TARGET(LATHE_AVX512_BF16) static void multiply_add(Floats& sums, float word, const Floats& words) {
    sums = _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(words),
                            reinterpret_cast<__m512bh>(_mm512_set1_ps(word)));
  }
};

#undef LATHE_AVX2
#undef LATHE_AVX512
#undef LATHE_AVX512_BF16
#undef LATHE_TARGET
#endif

/// Whether each 32-bit operand of the set's tile is two bf16 values, neighbours along the depth.
template <class Simd>
concept MultipliesPairs = requires(typename Simd::Floats sums) { Simd::multiply_add(sums, 0.0F, sums); };

template <class Simd>
LATHE_INLINE void multiply_add(typename Simd::Floats& sums, float word, const typename Simd::Floats& words) {
  if constexpr (MultipliesPairs<Simd>) {
    Simd::multiply_add(sums, word, words);
  } else if constexpr (requires { Simd::fused_add(sums, word, words); }) {
    Simd::fused_add(sums, word, words);
  } else {
    sums += word * words;
  }
}

/// Takes those lanes of `a` and `b`, which are numbered as one vector.
template <class Simd, int... lane>
LATHE_INLINE void shuffle(typename Simd::Floats& to, const typename Simd::Floats& a,
                          const typename Simd::Floats& b) {
#if defined(__NVCC__) && !defined(__clang__)  // which drops the "..." from the other form
  to = __builtin_shuffle(a, b, typename Simd::Words{lane...});
#else
  to = __builtin_shufflevector(a, b, lane...);
#endif
}

// memcpy would give the loads an integer type, and GCC would then spill the AVX-512 tile's operands.
template <class Vector>
struct __attribute__((packed, may_alias)) Unaligned {
  Vector value;
};

template <class Simd, class Stored>
LATHE_INLINE void load(typename Simd::Floats& to, const Stored* from) {
  using Floats = typename Simd::Floats;
  if constexpr (std::is_same_v<Stored, float>) {
    to = reinterpret_cast<const Unaligned<Floats>*>(from)->value;
  } else if constexpr (requires { Simd::widen(to, from); }) {
    Simd::widen(to, from);
  } else if constexpr (std::is_same_v<Stored, BFloat16>) {
    const typename Simd::Halves halves =
        reinterpret_cast<const Unaligned<typename Simd::Halves>*>(from)->value;
    to = reinterpret_cast<Floats>(__builtin_convertvector(halves, typename Simd::Words) << 16);
  } else {
    alignas(64) float wide[Simd::lanes];
    for (int lane = 0; lane < Simd::lanes; ++lane) wide[lane] = float(from[lane]);
    load<Simd>(to, wide);
  }
}

/// Whether a vector goes to that type in one instruction.
template <class Simd, class Stored>
concept StoresDirectly = std::is_same_v<Stored, float> ||
                         requires(Stored* to, typename Simd::Floats from) { Simd::narrow(to, from); };

template <class Simd, class Stored>
LATHE_INLINE void store(Stored* to, const typename Simd::Floats& from) {
  if constexpr (std::is_same_v<Stored, float>) {
    reinterpret_cast<Unaligned<typename Simd::Floats>*>(to)->value = from;
  } else if constexpr (StoresDirectly<Simd, Stored>) {
    Simd::narrow(to, from);
  } else {
    for (int lane = 0; lane < Simd::lanes; ++lane) to[lane] = Stored(from[lane]);
  }
}

}  // namespace lathe::detail

#ifdef __clang__
#pragma clang diagnostic pop
#endif
