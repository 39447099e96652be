// A source's tokenised rows, read where they lie.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/data/detail/token_format.hpp>
#include <lathe/data/example.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

/// Opening one reads only its end, however large it is. Each row is checked when it is read.
class TokenStore {
 public:
  TokenStore(std::string bytes, SourceNames names)
      : held_(std::move(bytes)), names_(std::move(names)), path_(names_.source) {
    divide(held_);
  }

  /// Throws an Error if the file is cut off, or is of another version.
  TokenStore(const fs::path& file, SourceNames names)
      : mapped_(file), names_(std::move(names)), path_(file.string()) {
    divide(mapped_->bytes());
  }

  TokenStore(const TokenStore&) = delete;
  TokenStore& operator=(const TokenStore&) = delete;

  Index size() const { return notes_.report.rows; }
  const StoreNotes& notes() const { return notes_; }
  const SourceNames& names() const { return names_; }

  RowSize size_of(Index index) const {
    const RowEntry entry = entry_of(index);
    return {entry.tokens, entry.targets};
  }

  /// "FILE: line 3".
  std::string place_of(Index index) const {
    const RowEntry entry = entry_of(index);
    const Index file = std::ranges::upper_bound(notes_.file_ends, index) - notes_.file_ends.begin();
    return cat(names_.of(file), ": ", RowPlace{static_cast<Index>(entry.line), entry.row}.text());
  }

  Example operator[](Index index) const {
    const RowEntry entry = entry_of(index);
    const std::size_t run_start = entry.tokens * id_bytes_;
    const std::string_view bytes = rows_.substr(entry.offset, run_start + entry.runs * sizeof(LabelRun));
    if (checksum_of(entry, bytes) != entry.checksum) refuse_damage();

    Example row{.input_ids = std::vector<TokenId>(entry.tokens),
                .line = static_cast<Index>(entry.line != 0 ? entry.line : entry.row)};
    for (std::size_t i = 0; i < entry.tokens; ++i)
      row.input_ids[i] = id_bytes_ == 2 ? plain_at<std::uint16_t>(bytes, i) : plain_at<TokenId>(bytes, i);
    row.labels = row.input_ids;
    for (std::size_t i = 0; i < entry.runs; ++i) {
      const auto run = plain_at<LabelRun>(bytes.substr(run_start), i);
      if (std::uint64_t{run.begin} + run.length > entry.tokens) refuse_damage();
      std::fill_n(row.labels.begin() + run.begin, run.length, run.label);
    }
    if (++reads_ % rows_between_releases == 0) release_pages();
    return row;
  }

  /// Of the rows' ids and labels, and not of the lines that they came from. Checkpoints hold it.
  std::string content_hash() const {
    constexpr std::size_t piece_bytes = 16 << 20;
    std::uint64_t hash = 0;
    for (std::size_t first = 0; first < rows_.size(); first += piece_bytes) {
      hash = checksum_of(rows_.substr(first, piece_bytes), hash);
      release_pages();
    }
    return cat(std::hex, hash);
  }

  /// What has been read would otherwise count as the process's memory, more with every step.
  void release_pages() const {
    if (mapped_) mapped_->release_pages();
  }

 private:
  [[noreturn]] void refuse_damage() const {
    throw Error(cat(path_, ": this token cache is damaged; delete it, and the next run makes it again"));
  }

  void divide(std::string_view bytes) {
    if (bytes.size() < sizeof(StoreTrailer)) refuse_damage();
    const auto trailer = plain_at<StoreTrailer>(bytes.substr(bytes.size() - sizeof(StoreTrailer)), 0);
    bytes.remove_suffix(sizeof(StoreTrailer));
    const bool is_whole =
        trailer.magic == token_format_magic && trailer.version == token_format_version &&
        (trailer.id_bytes == 2 || trailer.id_bytes == 4) &&
        std::max({trailer.row_bytes, trailer.rows, trailer.note_bytes}) <= bytes.size() &&
        trailer.row_bytes + trailer.rows * sizeof(RowEntry) + trailer.note_bytes == bytes.size();
    if (!is_whole) refuse_damage();
    id_bytes_ = trailer.id_bytes;
    rows_ = bytes.substr(0, trailer.row_bytes);
    entries_ = bytes.substr(rows_.size(), trailer.rows * sizeof(RowEntry));
    const std::string_view notes = bytes.substr(rows_.size() + entries_.size());
    if (checksum_of(notes) != trailer.note_checksum) refuse_damage();
    notes_ = StoreNotes::parse(notes, path_);
    if (std::cmp_not_equal(size(), trailer.rows)) refuse_damage();
  }

  RowEntry entry_of(Index index) const {
    const auto entry = plain_at<RowEntry>(entries_, index);
    const bool is_sound =
        entry.targets > 0 && entry.targets < entry.tokens && entry.tokens <= notes_.report.longest_row &&
        entry.offset <= rows_.size() &&
        entry.tokens * id_bytes_ + entry.runs * sizeof(LabelRun) <= rows_.size() - entry.offset;
    if (!is_sound) refuse_damage();
    return entry;
  }

  static constexpr std::uint32_t rows_between_releases = 64;

  std::string held_;
  std::optional<MappedFile> mapped_;
  SourceNames names_;
  std::string path_;
  std::string_view rows_, entries_;
  std::size_t id_bytes_ = 0;
  StoreNotes notes_;
  mutable std::atomic<std::uint32_t> reads_ = 0;
};

}  // namespace lathe::detail
