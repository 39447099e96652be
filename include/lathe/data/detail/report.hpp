// Tells the user about rows, by line, without flooding the terminal.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>

namespace lathe::detail {

struct RowPlace {
  std::int64_t line = 0;  // from 1; 0 for a row that is not from a file
  std::int64_t row = 0;   // from 1; 0 where the line alone finds the row

  std::string text() const {
    if (line == 0) return cat("row ", row);
    return row == 0 ? cat("line ", line) : cat("line ", line, " (row ", row, ")");
  }
};

/// One pass over the rows of `source`. Of each kind of finding, it lists the first few and counts the rest.
class RowReport {
 public:
  static constexpr std::int64_t listed_per_kind = 5;

  RowReport(std::string source, bool skip_bad_rows, Log log)
      : source_(std::move(source)), skip_bad_rows_(skip_bad_rows), log_(log ? std::move(log) : log_nothing) {}

  /// A malformed row, which stops the run unless such rows are skipped.
  void refuse(RowPlace place, std::string_view cause) {
    if (!skip_bad_rows_)
      throw InputError(cat(locate(place, cause), ". Fix the row, or pass --skip-bad-rows to leave it out"));
    lose(malformed, place, cause);
  }

  /// Whether the cause of the next malformed row will be shown.
  bool lists_next_refusal() { return counts_[malformed] < listed_per_kind; }

  /// A well-formed row with nothing to train.
  void leave_out(RowPlace place, std::string_view cause) {
    lose("left out with nothing to train", place, cause);
  }

  /// Something about a row that is kept. `kind` completes "7 more rows ...".
  void note(const std::string& kind, RowPlace place, std::string_view text) {
    if (++counts_[kind] <= listed_per_kind) log_(locate(place, text));
  }

  void say(std::string_view text) const { log_(cat(source_, ": ", text)); }

  /// Sums up. Throws if no row is left.
  void finish(std::int64_t kept) const {
    for (const auto& [kind, count] : counts_) {
      const std::int64_t rest = count - listed_per_kind;
      if (rest > 0) say(cat(rest, rest == 1 ? " more row " : " more rows ", kind));
    }
    if (kept == 0 && lost_ == 0) throw InputError(cat(source_, ": holds no rows"));
    if (kept == 0)
      throw InputError(cat(source_, ": has no usable row (", lost_, " left out); ", first_loss_));
    if (lost_ > 0) say(cat(kept, " of ", kept + lost_, " rows remain"));
  }

 private:
  static constexpr const char* malformed = "left out as malformed";

  std::string locate(RowPlace place, std::string_view text) const {
    return cat(source_, ": ", place.text(), ": ", text);
  }

  void lose(const std::string& kind, RowPlace place, std::string_view cause) {
    if (lost_++ == 0) first_loss_ = cat(place.text(), ": ", cause);
    note(kind, place, cat(cause, "; the row is left out"));
  }

  std::string source_;
  bool skip_bad_rows_;
  Log log_;
  std::map<std::string, std::int64_t> counts_;
  std::int64_t lost_ = 0;
  std::string first_loss_;
};

}  // namespace lathe::detail
