// How attention is cut up for a vendor's GEMM.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <lathe/backend/arguments.hpp>

namespace lathe::detail {

/// Two arrays as one table for the device.
template <class First, class Second>
std::vector<std::byte> joined_bytes(std::span<const First> first, std::span<const Second> second) {
  std::vector<std::byte> bytes(first.size_bytes() + second.size_bytes());
  std::ranges::copy(std::as_bytes(second), std::ranges::copy(std::as_bytes(first), bytes.begin()).out);
  return bytes;
}

/// Whether each token's key lies in the row of its query, as when there is no cache.
inline bool are_back_to_back(std::span<const Sequence> sequences) {
  return std::ranges::all_of(
      sequences, [](const Sequence& each) { return each.past == 0 && each.key_begin == each.begin; });
}

/// The keys that one token's query sees.
struct KeysSeen {
  Index first_row;  // in k and v
  int first_position, count;

  LATHE_HOST_DEVICE KeysSeen(const AttentionSpec& spec, const Sequence& sequence, Index token) {
    const Index position = sequence.past + token - sequence.begin, first = first_key_seen(spec, position);
    first_row = sequence.key_begin + first;
    first_position = static_cast<int>(first);
    count = static_cast<int>(position + 1 - first);
  }

  LATHE_HOST_DEVICE Index end_row() const { return first_row + count; }
};

LATHE_HOST_DEVICE inline const Sequence& sequence_of(Index token, const Sequence* sequences, Index count) {
  Index found = 0;  // the last that begins at or before the token
  for (Index end = count; end - found > 1;) {
    const Index middle = (found + end) / 2;
    (sequences[middle].begin <= token ? found : end) = middle;
  }
  return sequences[found];
}

/// Some queries in a row, and a run of keys that holds all that they see.
struct AttentionTile {
  Index token, queries;
  Index key_row, keys;

  /// Of its scores.
  LATHE_HOST_DEVICE Index stride() const { return round_up(keys, 8); }
};

inline constexpr Index least_tile_queries = 64, most_tile_queries = 512, most_tile_scores = 1 << 25;

/// The scores that a tile may have. It grows only with the tokens, by which a plan finds the largest pass.
inline Index tile_room(const AttentionSpec& spec, Index tokens, Index keys) {
  const auto scores_for = [&](Index queries) {
    return spec.kv_heads * std::min(queries, tokens) * round_up(keys, 8);
  };
  return std::clamp(most_tile_scores, scores_for(least_tile_queries), scores_for(most_tile_queries));
}

/// Tiles for the tokens [begin, end), whose keys are all in a row. Each is as tall as `room` allows.
/// A tile's keys start at a multiple of `key_step`, so that GEMM meets few shapes.
inline void add_tiles(std::vector<AttentionTile>& tiles, const AttentionSpec& spec,
                      std::span<const Sequence> sequences, Index room, Index key_step) {
  const auto seen_by = [&](Index token) {
    return KeysSeen(spec, sequence_of(token, sequences.data(), std::ssize(sequences)), token);
  };
  const Index end = sequences.back().begin + sequences.back().length;
  for (Index token = sequences.front().begin; token < end; token += tiles.back().queries) {
    const Index key_row = seen_by(token).first_row / key_step * key_step;
    AttentionTile tile{};
    for (Index queries = most_tile_queries; queries >= least_tile_queries; queries /= 2) {
      const Index count = std::min(queries, end - token);
      tile = {token, count, key_row, seen_by(token + count - 1).end_row() - key_row};
      if (spec.kv_heads * tile.queries * tile.stride() <= room) break;
    }
    tiles.push_back(tile);
  }
}

/// With no cache, a tile runs on over the ends of sequences, so many short ones take no more launches than
/// one long one. With a cache, it covers only sequences of at least `least_length`.
inline std::vector<AttentionTile> attention_tiles(const AttentionSpec& spec,
                                                  std::span<const Sequence> sequences, Index room,
                                                  Index least_length = 1) {
  std::vector<AttentionTile> tiles;
  if (are_back_to_back(sequences)) {
    if (!sequences.empty()) add_tiles(tiles, spec, sequences, room, least_tile_queries);
    return tiles;
  }
  for (const Sequence& sequence : sequences) {
    if (sequence.length >= least_length) add_tiles(tiles, spec, {&sequence, 1}, room, 1);
  }
  return tiles;
}

}  // namespace lathe::detail
