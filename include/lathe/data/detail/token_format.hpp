// The bytes of a store of tokens, in memory or in the cache. docs/cache.md describes them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include <xxhash.h>

#include <lathe/core/token.hpp>
#include <lathe/data/detail/report.hpp>
#include <lathe/data/report.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

static_assert(std::endian::native == std::endian::little, "the token cache is little-endian");

inline constexpr std::uint32_t token_format_version = 1;
inline constexpr std::uint64_t token_format_magic = 0x4B4F54656874616C;  // "latheTOK"

/// After a row's ids come the runs of labels that differ from them: a few for a chat, and none for a text.
struct LabelRun {
  std::uint32_t begin, length;
  TokenId label;
};

struct RowEntry {
  std::uint64_t offset;  // of the row's ids
  std::uint64_t line;
  std::uint32_t row;  // with `line`, a RowPlace
  std::uint32_t tokens, targets, runs;
  std::uint64_t checksum;  // of the row's bytes, seeded with the fields above
};

/// The rows' bytes, their entries and the notes come before it, in that order.
struct StoreTrailer {
  std::uint64_t row_bytes, rows, note_bytes, note_checksum;
  std::uint32_t id_bytes;
  std::uint32_t version = token_format_version;
  std::uint64_t magic = token_format_magic;
};

static_assert(sizeof(LabelRun) == 12 && sizeof(RowEntry) == 40 && sizeof(StoreTrailer) == 48);

template <class Plain>
std::string_view bytes_view(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Item `index` of an array that may lie at any address.
template <class Plain>
Plain plain_at(std::string_view bytes, std::size_t index) {
  Plain value{};
  std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

inline std::uint64_t checksum_of(std::string_view bytes, std::uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

inline std::uint64_t checksum_of(const RowEntry& entry, std::string_view row) {
  return checksum_of(row, checksum_of(bytes_view(entry).substr(0, offsetof(RowEntry, checksum))));
}

/// All that tokenising found, so that a run from the cache can say the same.
struct StoreNotes {
  DataReport report{};
  std::vector<Index> file_ends{};  // how many rows there are after each file
  std::vector<SourceMessage> messages{};

  std::string text() const {
    Json all{{"file_ends", file_ends}, {"dropped", report.dropped}, {"has_chats", report.has_chats}};
    for (const auto& [key, count] : counts) all[key] = report.*count;
    all["messages"] = Json::array();
    for (const auto& [file, message] : messages) all["messages"].push_back({file, message});
    return all.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  }

  static StoreNotes parse(std::string_view text, const std::string& where) {
    const JsonFields all(parse_json(text, where), where);
    StoreNotes notes{.report = {.has_chats = all.get<bool>("has_chats")},
                     .file_ends = all.get<std::vector<Index>>("file_ends")};
    for (const auto& [key, count] : counts) notes.report.*count = all.get<Index>(key);
    all.get<Json>("dropped").get_to(notes.report.dropped);
    for (const Json& message : all.get<Json>("messages"))
      notes.messages.push_back({message.at(0).get<Index>(), message.at(1).get<std::string>()});
    return notes;
  }

 private:
  static constexpr std::pair<const char*, Index DataReport::*> counts[]{
      {"rows", &DataReport::rows},
      {"tokens", &DataReport::tokens},
      {"trained_tokens", &DataReport::trained_tokens},
      {"longest_row", &DataReport::longest_row},
      {"truncated_rows", &DataReport::truncated_rows},
      {"cut_tokens", &DataReport::cut_tokens}};
};

}  // namespace lathe::detail
