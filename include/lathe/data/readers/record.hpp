// Reading has two steps: one thread cuts a file into records, and many threads parse them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <lathe/data/detail/report.hpp>
#include <lathe/data/readers/row.hpp>

namespace lathe::detail {

inline constexpr std::size_t max_row_bytes = std::size_t{64} << 20;
inline constexpr std::size_t max_columns = 4096;

/// One row as its file has it, so that a bad row is named by its place and spoils no other.
struct Record {
  std::string text;
  RowPlace place;
  bool starts_file = false, ends_file = false;  // set by the readers that need them
};

class RecordReader {
 public:
  RecordReader() = default;
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  virtual ~RecordReader() = default;

  /// Nothing at the file's end. A fault of the whole file is an InputError that names the file.
  virtual std::optional<Record> next() = 0;

  /// At least one row, or an InputError that holds the cause alone.
  /// Many threads may call this at once, but none during `next`.
  virtual std::vector<RowContent> rows_of(const Record& record) const = 0;
};

}  // namespace lathe::detail
