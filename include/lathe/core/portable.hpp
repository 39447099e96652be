// Marks for small functions that kernels call, without pulling a device's headers into core/.
#pragma once

#if defined(__CUDACC__) || defined(__HIPCC__)
#define LATHE_HOST_DEVICE __host__ __device__
#else
#define LATHE_HOST_DEVICE
#endif

// A body that must be compiled inside its caller, so that it takes the caller's instruction set.
#define LATHE_INLINE __attribute__((always_inline)) inline
#define LATHE_INLINE_LAMBDA __attribute__((always_inline))

// A kernel's body, or a function that one calls for each element.
#define LATHE_KERNEL LATHE_HOST_DEVICE LATHE_INLINE

// Before a plain loop: GCC at -O2 vectorises it only if told to. Clang does so by itself where it can, and
// would warn where it cannot.
#ifdef __clang__
#define LATHE_SIMD_LOOP(...)
#else
#define LATHE_PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LATHE_SIMD_LOOP(...) LATHE_PRAGMA(omp simd __VA_ARGS__)
#endif
