// How a kernel's work is spread over a GPU.
#pragma once

#include <lathe/core/shape.hpp>

namespace lathe::detail {

/// A thread for each item, which gets `kernel(item)`.
struct Threads {
  Index items = 0;

  bool is_empty() const { return items == 0; }
};

/// A warp, or a part of one, for each row. Its lanes add up by shuffles, with no barrier.
struct Warps {
  Index rows = 0;
  Index width = 1;  // a typical loop's count

  bool is_empty() const { return rows == 0; }
};

/// A block of threads for each row.
struct Teams {
  Index rows = 0;
  Index width = 1;

  bool is_empty() const { return rows == 0; }
};

}  // namespace lathe::detail
