// The peak for ops that only move bytes. It depends on which cache holds them, so each size has its own.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <iomanip>
#include <map>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <lathe/backend/cpu/workers.hpp>
#include <lathe/core/error.hpp>

namespace bench {

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Bandwidth {
  std::size_t footprint = 0;
  double bytes_per_second = 0;

  std::string description() const {
    std::size_t cache = 0;
    for (const auto& level : benchmark::CPUInfo::Get().caches)
      cache = std::max<std::size_t>(cache, level.size);
    return lathe::detail::cat("of ", std::fixed, std::setprecision(1), bytes_per_second / 1e9, " GB/s ",
                              footprint < cache ? "in cache" : "from memory");
  }
};

/// Passes over `size` bytes that are all 1, and returns how many it read and wrote.
using Stream = std::size_t (*)(char* bytes, std::size_t size);

/// The C library's read, copy and update in place. It picks the widest instructions whatever the build flags.
inline constexpr std::array<Stream, 3> streams{
    [](char* bytes, std::size_t size) { return std::memchr(bytes, 0, size) == nullptr ? size : 0; },
    [](char* bytes, std::size_t size) {
      std::memcpy(bytes, bytes + size / 2, size / 2);
      return size;
    },
    [](char* bytes, std::size_t size) {
      constexpr std::size_t shift = 256;
      std::memmove(bytes, bytes + shift, size - shift);
      return 2 * (size - shift);
    }};

/// The best rate of any stream, with the threads sharing `footprint` bytes.
inline Bandwidth measure_bandwidth(std::size_t footprint) {
  constexpr std::size_t page = 4096, min_traffic = 16 << 20;
  constexpr int trials = 5;
  const int workers = lathe::detail::worker_count();
  const std::size_t share = std::max(page, footprint / workers / page * page);
  const std::size_t passes = std::max<std::size_t>(1, min_traffic / share);
  std::vector<char> memory(share * workers, 1);

  Bandwidth best{footprint};
  for (const Stream stream : streams) {
    const double moved = static_cast<double>(stream(memory.data(), share) * passes) * workers;
    for (int trial = 0; trial < trials; ++trial) {
      const auto start = std::chrono::steady_clock::now();
      lathe::detail::run_tasks("bench::stream", workers, [&](lathe::Index task, int /*worker*/) {
        for (std::size_t pass = 0; pass < passes; ++pass)
          benchmark::DoNotOptimize(stream(memory.data() + task * share, share));
      });
      best.bytes_per_second = std::max(best.bytes_per_second, moved / seconds_since(start));
    }
  }
  return best;
}

/// Measured once for each power of two. Rounding down errs towards a faster cache, and so a lower share.
inline const Bandwidth& bandwidth_within(std::size_t bytes) {
  static std::map<std::size_t, Bandwidth> known;
  const std::size_t footprint = std::bit_floor(std::max<std::size_t>(bytes, 64 << 10));
  if (!known.contains(footprint)) known[footprint] = measure_bandwidth(footprint);
  return known[footprint];
}

}  // namespace bench
