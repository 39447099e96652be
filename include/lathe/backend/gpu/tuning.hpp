// What the shared ops, and a plan, need to know of every GPU.
#pragma once

#include <limits>

#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// Each chunk of the head adds to the whole of the table's gradient, which takes as long as multiplying about
/// 500 tokens by it. So chunks are as large as 1 GiB of logits allows.
inline constexpr OpTuning gpu_tuning{.head_chunk_logits = Index{1} << 28,
                                     .head_in_one_element = true,
                                     .most_row_groups = std::numeric_limits<std::int32_t>::max(),
                                     .attention_sums_groups = true};

/// What a plan sets aside for the kernels' code, the libraries' handles and workspaces, and graphs. Links to
/// other ranks take as much again.
inline constexpr Index gpu_library_bytes = Index{512} << 20;

}  // namespace lathe::detail
