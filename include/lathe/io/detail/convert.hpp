// Conversion between runs of float and of the 16-bit types.
#pragma once

#include <cstddef>

namespace lathe::detail {

/// Elements per read or write of a converted tensor: enough to hide the system call, and still in cache.
inline constexpr std::size_t conversion_chunk = 1 << 16;

template <class To, class From>
void convert_elements(const From* __restrict from, To* __restrict to, std::size_t count) {
  // At -O2, GCC vectorises only loops whose length it knows.
  constexpr std::size_t block = 32;
  for (; count >= block; count -= block, from += block, to += block) {
    for (std::size_t i = 0; i < block; ++i) to[i] = static_cast<To>(from[i]);
  }
  for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
}

}  // namespace lathe::detail
