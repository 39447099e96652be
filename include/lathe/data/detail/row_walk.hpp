// The one pass over a source's rows: read a chunk, work on it in parallel, and take the results in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/parallel.hpp>
#include <lathe/data/detail/report.hpp>
#include <lathe/data/detail/source.hpp>
#include <lathe/data/readers/open.hpp>

namespace lathe::detail {

/// Such as a tokenizer that the model lacks. It is never skipped, and its message is complete.
class FaultOfAllRows : public InputError {
 public:
  using InputError::InputError;
};

class MemoryRecords final : public RecordReader {
 public:
  explicit MemoryRecords(const RowsInMemory& rows) : rows_(rows) {}

  std::optional<Record> next() override {
    if (taken_ == std::ssize(rows_)) return std::nullopt;
    Record record;
    record.place.row = ++taken_;
    return record;
  }

  std::vector<RowContent> rows_of(const Record& record) const override { return rows_[record.place.row - 1]; }

 private:
  const RowsInMemory& rows_;
  std::int64_t taken_ = 0;
};

/// Enough to keep every thread busy, and small enough that a corpus of any size takes little memory.
inline std::vector<Record> next_chunk(RecordReader& reader) {
  constexpr std::size_t most_records = 1 << 13, most_bytes = 8 << 20;
  std::vector<Record> chunk;
  for (std::size_t bytes = 0; chunk.size() < most_records && bytes < most_bytes;) {
    std::optional<Record> record = reader.next();
    if (!record) break;
    bytes += record->text.size();
    chunk.push_back(*std::move(record));
  }
  return chunk;
}

struct BadRow {
  std::string cause;
};

/// What `work` returns, or the cause of its InputError.
template <class Work>
std::variant<std::invoke_result_t<Work>, BadRow> result_or_bad_row(const Work& work) {
  try {
    return work();
  } catch (const FaultOfAllRows&) {
    throw;
  } catch (const InputError& error) {
    return BadRow{error.what()};
  }
}

/// Returns false if the visitor has had enough.
template <class Visitor>
bool walk_records(RecordReader& reader, RowReport& report, Visitor& visitor) {
  using Prepared = decltype(visitor.prepare(std::declval<RowContent>(), RowPlace{}));
  using Outcome = std::variant<Prepared, BadRow>;
  std::vector<Record> chunk = next_chunk(reader);
  if (chunk.empty()) report.note_empty_file();
  for (; !chunk.empty(); chunk = next_chunk(reader)) {
    std::vector<std::vector<Outcome>> outcomes(chunk.size());
    for_each_index_in_parallel(std::ssize(chunk), [&](std::int64_t i) {
      auto rows = result_or_bad_row([&] { return reader.rows_of(chunk[i]); });
      if (auto* bad = std::get_if<BadRow>(&rows)) {
        outcomes[i].emplace_back(std::move(*bad));
        return;
      }
      for (RowContent& row : std::get<0>(rows)) {
        outcomes[i].push_back(result_or_bad_row(
            [&] { return std::as_const(visitor).prepare(std::move(row), chunk[i].place); }));
      }
    });
    for (std::size_t i = 0; i < chunk.size(); ++i) {
      for (Outcome& outcome : outcomes[i]) {
        if (const auto* bad = std::get_if<BadRow>(&outcome)) {
          report.refuse(chunk[i].place, bad->cause);
        } else if (!visitor.take(std::get<0>(std::move(outcome)), chunk[i].place)) {
          return false;
        }
      }
    }
  }
  return true;
}

/// `visitor.prepare(row, place)` runs on many threads, and throws an InputError with the cause of a bad row.
/// `visitor.take(prepared, place)` gets its results in order, and returns whether to go on.
/// `visitor.end_file()`, if there is one, follows each file's last row.
template <class Visitor>
void walk_rows(const Source& source, RowReport& report, Visitor& visitor,
               Answers answers = Answers::required) {
  const auto walk = [&](RecordReader& reader) {
    if (!walk_records(reader, report, visitor)) return false;
    if constexpr (requires { visitor.end_file(); }) visitor.end_file();
    return true;
  };
  if (source.rows) {
    MemoryRecords reader(*source.rows);
    walk(reader);
  }
  const Log say_of_file = [&](std::string_view text) { report.say_of_file(text); };
  for (std::int64_t index = 0; const SourceFile& file : source.files) {
    report.enter_file(index++);
    file.start_reading();
    if (!walk(*open_records(file.path, source.options, say_of_file, answers))) return;
  }
}

}  // namespace lathe::detail
