// Writes a store of tokens, a row at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <lathe/data/detail/spool.hpp>
#include <lathe/data/detail/token_format.hpp>
#include <lathe/data/detail/token_store.hpp>
#include <lathe/data/example.hpp>

namespace lathe::detail {

class TokenWriter {
 public:
  /// What is large goes through `folder`. Ids are below `vocab_size`, unless that is 0.
  TokenWriter(const std::optional<fs::path>& folder, Index vocab_size)
      : rows_(folder), entries_(folder), id_bytes_(vocab_size > 0 && vocab_size <= 1 << 16 ? 2 : 4) {}

  RowSize add(std::span<const TokenId> ids, std::span<const TokenId> labels, RowPlace place) {
    RowEntry entry{};
    entry.offset = rows_.size();
    entry.line = place.line;
    entry.row = static_cast<std::uint32_t>(place.row);
    entry.tokens = static_cast<std::uint32_t>(ids.size());
    entry.targets = std::ranges::count_if(labels.subspan(1), [](TokenId id) { return id != ignored_label; });

    row_.resize(ids.size() * id_bytes_);
    if (id_bytes_ == 4) {
      std::memcpy(row_.data(), ids.data(), ids.size_bytes());
    } else {
      for (std::size_t i = 0; i < ids.size(); ++i) std::memcpy(&row_[2 * i], &ids[i], 2);  // the low half
    }
    for (std::uint32_t i = 0; i < entry.tokens;) {
      LabelRun run{i, 1, labels[i]};
      if (run.label == ids[i++]) continue;
      for (; i < entry.tokens && labels[i] == run.label; ++i) ++run.length;
      row_ += bytes_view(run);
      ++entry.runs;
    }
    entry.checksum = checksum_of(entry, row_);
    rows_.append(row_);
    entries_.append(bytes_view(entry));
    return {entry.tokens, entry.targets};
  }

  /// With a `file`, which is in the folder, the store outlives the run.
  std::shared_ptr<const TokenStore> finish(const StoreNotes& notes, const SourceNames& names,
                                           const std::optional<fs::path>& file = {}) {
    const std::string text = notes.text();
    const StoreTrailer trailer{rows_.size(), entries_.size() / sizeof(RowEntry), text.size(),
                               checksum_of(text), id_bytes_};
    rows_.append(entries_);
    rows_.append(text);
    rows_.append(bytes_view(trailer));
    if (file) {
      rows_.keep_as(*file);
      return std::make_shared<const TokenStore>(*file, names);
    }
    if (rows_.has_file()) return std::make_shared<const TokenStore>(rows_.flush(), names);
    return std::make_shared<const TokenStore>(rows_.take_bytes(), names);
  }

 private:
  Spool rows_, entries_;
  std::uint32_t id_bytes_;
  std::string row_;
};

}  // namespace lathe::detail
