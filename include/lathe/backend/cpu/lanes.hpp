// A kernel's lanes on a CPU: loops that the compiler vectorises for the function that they land in.
#pragma once

#include <lathe/backend/kokkos/math.hpp>
#include <lathe/core/portable.hpp>
#include <lathe/core/shape.hpp>

#ifdef __clang__  // which warns of each loop that stays scalar, as those that call libm must
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

namespace lathe::detail {

struct VectorLanes {
  template <class F>
  LATHE_KERNEL static void each(Index count, const F& f) {
    const int end = static_cast<int>(count);
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma omp simd
#endif
    for (int i = 0; i < end; ++i) f(i);
  }

  template <class F>
  LATHE_KERNEL static float sum(Index count, const F& f) {
    return reduce(count, 0, f, [](float a, float b) { return a + b; });
  }

  template <class F>
  LATHE_KERNEL static float max(Index count, const F& f) {
    return reduce(count, minus_infinity, f, [](float a, float b) { return a > b ? a : b; });
  }

  template <class F>
  LATHE_KERNEL static void once(const F& f) {
    f();
  }

  /// Keeps accesses in order, even to one place as two types.
  LATHE_KERNEL static void sync() { asm volatile("" ::: "memory"); }

 private:
  // Spelt out as independent partial results, since a compiler may not reorder a sum of floats.
  template <class F, class Join>
  LATHE_KERNEL static float reduce(Index count, float identity, const F& f, const Join& join) {
    constexpr int width = 16;
    const int end = static_cast<int>(count);
    alignas(64) float parts[width];
    each(width, [&](int lane) { parts[lane] = identity; });
    int at = 0;
    for (; at + width <= end; at += width) {
      each(width, [&](int lane) { parts[lane] = join(parts[lane], f(at + lane)); });
    }
    for (int lane = 0; lane < end - at; ++lane) parts[lane] = join(parts[lane], f(at + lane));
    each(8, [&](int lane) { parts[lane] = join(parts[lane], parts[lane + 8]); });
    each(4, [&](int lane) { parts[lane] = join(parts[lane], parts[lane + 4]); });
    return join(join(parts[0], parts[2]), join(parts[1], parts[3]));
  }
};

}  // namespace lathe::detail

#ifdef __clang__
#pragma clang diagnostic pop
#endif
