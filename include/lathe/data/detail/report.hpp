// Tells the user about rows, by line, without flooding the terminal.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/data/report.hpp>

namespace lathe::detail {

inline constexpr std::int64_t whole_source = -1;  // in place of a file's index

struct RowPlace {
  std::int64_t line = 0;  // from 1; 0 for a row that is not from a file
  std::int64_t row = 0;   // from 1; 0 where the line alone finds the row
  std::int64_t file = whole_source;

  std::string text() const {
    if (line == 0) return cat("row ", row);
    return row == 0 ? cat("line ", line) : cat("line ", line, " (row ", row, ")");
  }
};

/// What messages call a source and its files.
struct SourceNames {
  std::string source;
  std::vector<std::string> files{};  // none for rows from memory

  const std::string& of(std::int64_t file) const {
    return file >= 0 && file < std::ssize(files) ? files[file] : source;
  }
};

/// It holds no name, so that the token cache can say it again after the files have moved.
struct SourceMessage {
  std::int64_t file = whole_source;
  std::string text{};

  std::string with(const SourceNames& names) const { return cat(names.of(file), ": ", text); }
};

/// One pass over a source's rows. Of each kind of finding, it lists the first few and counts the rest.
class RowReport {
 public:
  static constexpr std::int64_t listed_per_kind = 5;

  RowReport(SourceNames names, bool skip_bad_rows, Log log)
      : names_(std::move(names)), skip_bad_rows_(skip_bad_rows), log_(log ? std::move(log) : log_nothing) {}

  /// "FILE: line 3".
  std::string locate(RowPlace place) const { return cat(names_.of(place.file), ": ", place.text()); }

  /// A malformed row, which stops the run unless such rows are skipped.
  void refuse(RowPlace place, std::string_view cause) {
    if (!skip_bad_rows_) {
      throw InputError(
          cat(locate(place), ": ", cause, ". Fix the row, or pass --skip-bad-rows to leave it out"));
    }
    leave_out("malformed", place, cause);
  }

  /// `reason` is a few words, which rows share. `cause` is this row's own.
  void leave_out(const std::string& reason, RowPlace place, std::string_view cause) {
    if (dropped_.empty()) first_loss_ = cat(where(place), ": ", cause);
    ++dropped_[reason];
    note(cat("left out (", reason, ')'), place, cat(cause, "; the row is left out"));
  }

  /// Something about a row that is kept. `kind` completes "7 more rows ...".
  void note(const std::string& kind, RowPlace place, std::string_view text) {
    if (++counts_[kind] <= listed_per_kind) say(cat(place.text(), ": ", text), place.file);
  }

  void say(std::string_view text, std::int64_t file = whole_source) {
    messages_.push_back({file, std::string(text)});
    log_(messages_.back().with(names_));
  }

  /// A place, for a message about the whole source.
  std::string where(RowPlace place) const {
    if (names_.files.size() < 2) return place.text();
    return cat(place.text(), " of ", std::filesystem::path(names_.of(place.file)).filename().string());
  }

  /// Sums up. Throws if no row is left.
  void finish(std::int64_t kept) {
    for (const auto& [kind, count] : counts_) {
      const std::int64_t rest = count - listed_per_kind;
      if (rest > 0) say(cat(rest, rest == 1 ? " more row " : " more rows ", kind));
    }
    const std::int64_t lost = DataReport{.dropped = dropped_}.dropped_rows();
    if (kept == 0 && lost == 0) throw InputError(cat(names_.source, ": holds no rows"));
    if (kept == 0)
      throw InputError(cat(names_.source, ": has no usable row (", lost, " left out); ", first_loss_));
    if (lost > 0) say(cat(kept, " of ", kept + lost, " rows remain"));
  }

  const std::map<std::string, std::int64_t>& dropped() const { return dropped_; }
  const std::vector<SourceMessage>& messages() const { return messages_; }

 private:
  SourceNames names_;
  bool skip_bad_rows_;
  Log log_;
  std::map<std::string, std::int64_t> counts_, dropped_;
  std::string first_loss_;
  std::vector<SourceMessage> messages_;
};

}  // namespace lathe::detail
