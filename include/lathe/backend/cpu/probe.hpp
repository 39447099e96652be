// What this CPU can do.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include <unistd.h>

#include <lathe/backend/cpu/simd.hpp>
#include <lathe/core/error.hpp>

namespace lathe::detail {

enum class Isa { portable, avx2, avx512 };

inline constexpr std::array<std::string_view, 3> isa_names{"portable", "avx2", "avx512"};

inline std::string_view name_of(Isa isa) { return isa_names.at(static_cast<std::size_t>(isa)); }

inline Isa supported_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? Isa::avx512 : Isa::avx2;
#else
  return Isa::portable;
#endif
}

/// The best set that the CPU has, or LATHE_MAX_ISA's if that is lower.
inline Isa chosen_isa() {
  const char* cap = std::getenv("LATHE_MAX_ISA");
  if (cap == nullptr || *cap == '\0') return supported_isa();
  const auto found = std::find(isa_names.begin(), isa_names.end(), cap) - isa_names.begin();
  if (found == std::ssize(isa_names)) {
    throw InputError(cat("LATHE_MAX_ISA must be one of ", join(isa_names), "; got '", cap, "'"));
  }
  return std::min(supported_isa(), static_cast<Isa>(found));
}

/// Calls `use(Simd{})` with the type of `isa`.
template <class Use>
decltype(auto) with_simd([[maybe_unused]] Isa isa, const Use& use) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return use(Avx512{});
  if (isa == Isa::avx2) return use(Avx2{});
#endif
  return use(Portable{});
}

/// One core's level-2 cache, within the range that GEMM's blocks are made for.
inline Index level2_cache_bytes() {
  Index bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return bytes <= 0 ? 512 << 10 : std::clamp<Index>(bytes, 256 << 10, 2 << 20);
}

}  // namespace lathe::detail
