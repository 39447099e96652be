// Attention in the terms of cuDNN: tensors of (batch, heads, length, size), with an offset for each sequence
// where their lengths differ.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include <lathe/backend/gpu/attention/tiles.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

struct StridedLayout {
  std::array<Index, 4> sizes, strides;
};

/// All that a compiled kernel depends on. Compiling one takes about a second, so ragged sizes are rounded up.
struct FusedShape {
  Index heads = 0, kv_heads = 0, head_size = 0, window = 0;
  Index batch = 0, length = 0;
  Index tokens = 0;  // at least those of all sequences
  float scale = 1;
  Element element = Element::bf16;
  bool is_ragged = false;
  bool statistics_by_token = false;  // as log_totals are, or else (batch, heads, length)
  bool is_backward = false;

  auto key() const {
    return std::tuple(heads, kv_heads, head_size, window, batch, length, is_backward ? tokens : 0, scale,
                      element, is_ragged, statistics_by_token, is_backward);
  }

  StridedLayout queries() const { return by_token(heads, head_size); }
  StridedLayout keys() const { return by_token(kv_heads, head_size); }
  StridedLayout statistics() const {
    if (statistics_by_token) return by_token(heads, 1);
    return {{batch, heads, length, 1}, {heads * length, length, 1, 1}};
  }

 private:
  StridedLayout by_token(Index count, Index size) const {
    return {{batch, count, length, size}, {length * count * size, size, count * size, 1}};
  }
};

/// The most rows that a kernel may hold sums for, padding included.
inline Index most_fused_rows(const AttentionCall& call) { return 3 * call.tokens() + 1024; }

/// A plan counts on this much for a workspace and statistics, so a kernel that needs more is not used. The
/// backward pass sums dQ in fp32, and the parts of dK and dV that a group's heads give.
inline Index fused_room(const AttentionCall& call) {
  const AttentionSpec& spec = call.spec;
  const Index sums = call.d_out.data == nullptr ? 0 : spec.heads == spec.kv_heads ? 1 : 3;
  return (Index{16} << 20) + most_fused_rows(call) * spec.heads * (sums * spec.head_size + 2) * 4;
}

/// Fused kernels lack fp32, a cache, and lathe's own dropout masks and ALiBi slopes.
inline bool may_be_fused(const AttentionCall& call) {
  return call.q.element != Element::f32 && !call.mask.drops() && call.spec.alibi_bias_max == 0 &&
         call.spec.head_size % 8 == 0 && are_back_to_back(call.sequences);
}

/// `packs_ragged` is whether the device holds nothing for padding, and has its statistics by token. Then the
/// sizes are powers of two, and the spare sequences are empty. Otherwise much padding leaves a call to the
/// tiles.
inline std::optional<FusedShape> fused_shape(const AttentionCall& call, bool packs_ragged) {
  const AttentionSpec& spec = call.spec;
  Index count = 0, longest = 0;
  for (const Sequence& sequence : call.sequences) {
    count += sequence.length > 0 ? 1 : 0;
    longest = std::max(longest, sequence.length);
  }
  if (!may_be_fused(call) || longest < 2) return {};

  FusedShape shape{.heads = spec.heads,
                   .kv_heads = spec.kv_heads,
                   .head_size = spec.head_size,
                   .batch = count,
                   .length = round_up(longest, 128),
                   .scale = spec.scale,
                   .element = call.q.element,
                   .is_backward = call.d_out.data != nullptr};
  shape.tokens = shape.batch * shape.length;
  shape.is_ragged = shape.tokens != call.tokens();
  shape.statistics_by_token = shape.is_ragged && packs_ragged && spec.head_size % 16 == 0;
  if (shape.statistics_by_token) {
    const auto rounded = [](Index size) {
      return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(size)));
    };
    shape.batch = rounded(shape.batch);
    shape.length = rounded(shape.length);
    shape.tokens = rounded(std::max<Index>(call.tokens(), 128));
  }
  shape.window = spec.window < shape.length ? spec.window : 0;
  return shape.tokens <= most_fused_rows(call) ? std::optional(shape) : std::nullopt;
}

/// Where each sequence starts, in elements of each kind of tensor, and its length.
struct SequenceOffsets {
  const std::int64_t *queries, *keys, *statistics;  // (batch + 1)
  const std::int32_t* lengths;                      // (batch)

  /// Each of the four starts on 16 bytes.
  static Index step(const FusedShape& shape) { return round_up(shape.batch + 1, 2); }

  static SequenceOffsets in(const std::byte* table, const FusedShape& shape) {
    const auto* first = reinterpret_cast<const std::int64_t*>(table);
    return {first, first + step(shape), first + 2 * step(shape),
            reinterpret_cast<const std::int32_t*>(first + 3 * step(shape))};
  }

  static std::vector<std::byte> table(const FusedShape& shape, std::span<const Sequence> sequences) {
    std::vector<std::int32_t> lengths;
    for (const Sequence& sequence : sequences) {
      if (sequence.length > 0) lengths.push_back(static_cast<std::int32_t>(sequence.length));
    }
    lengths.resize(step(shape));
    std::vector<std::int64_t> offsets;
    for (const Index width : {shape.heads * shape.head_size, shape.kv_heads * shape.head_size, shape.heads}) {
      Index token = 0;
      for (const Index length : lengths) {
        offsets.push_back(token * width);
        token += length;
      }
    }
    return joined_bytes<std::int64_t, std::int32_t>(offsets, lengths);
  }
};

/// Causal within each sequence. The forward pass writes `out` and `statistics`, which the backward pass
/// reads.
struct FusedCall {
  FusedShape shape;
  SequenceOffsets offsets;
  const std::byte *q, *k, *v, *d_out;
  std::byte *out, *d_q, *d_k, *d_v;
  float* statistics;
  std::byte* workspace;
};

}  // namespace lathe::detail
