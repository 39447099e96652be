// Reads a whole file as a data set would, and keeps what went wrong.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <gmock/gmock.h>
#include <unistd.h>

#include <lathe/data/readers/open.hpp>

#include "support/strings.hpp"

namespace lathe::detail {

/// Usually gives one row. Throws an InputError that holds the cause alone.
inline std::vector<RowContent> read_rows(const Json& row, const ReadOptions& options = {},
                                         Answers answers = Answers::required) {
  return RowShapes(options.columns, answers).read(row);
}

inline void PrintTo(const ChatRow& row, std::ostream* out) { *out << row.variables; }
inline void PrintTo(const TextRow& row, std::ostream* out) {
  *out << '[' << row.prompt << "][" << row.completion << ']';
}

}  // namespace lathe::detail

namespace lathe::test {

using namespace std::string_literals;
using detail::ChatRow;
using detail::TextRow;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Rows = std::vector<detail::RowContent>;

struct Reading {
  Rows rows;
  std::vector<std::int64_t> lines;  // of each row
  std::vector<std::string> faults;  // "line 3: cause"
  std::vector<std::string> notes;

  /// `open` takes a Log and gives a reader.
  template <class Open>
  explicit Reading(Open open) {
    const auto reader = open([this](std::string_view note) { notes.emplace_back(note); });
    while (const auto record = reader->next()) {
      try {
        for (auto& row : reader->rows_of(*record)) {
          rows.push_back(std::move(row));
          lines.push_back(record->place.line);
        }
      } catch (const InputError& error) {
        faults.push_back(record->place.text() + ": " + error.what());
      }
    }
    EXPECT_FALSE(reader->next());
  }

  bool operator==(const Reading&) const = default;
};

inline Reading read_path(const fs::path& path, const ReadOptions& options = {}) {
  return Reading([&](const Log& log) { return detail::open_records(path, options, log); });
}

/// Reads the bytes of a file called `name`. Small ones are read again a byte at a time, to the same result.
inline Reading read_bytes(std::string_view bytes, const fs::path& name, const ReadOptions& options = {}) {
  const auto in_steps_of = [&](std::size_t step) {
    return Reading([&](const Log& log) {
      return detail::open_records(std::make_unique<detail::MemoryBytes>(bytes, step), name, options, log);
    });
  };
  Reading reading = in_steps_of(detail::ByteSource::block_size);
  if (bytes.size() < detail::ByteSource::block_size) {
    EXPECT_TRUE(in_steps_of(1) == reading) << bytes;
  }
  return reading;
}

inline auto reading_of(std::string bytes, const char* name, const ReadOptions& options = {}) {
  return [=, bytes = std::move(bytes)] { read_bytes(bytes, name, options); };
}

/// `bytes` must fit a pipe's buffer.
inline Reading read_pipe(std::string_view bytes, const ReadOptions& options = {}) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(write(ends[1], bytes.data(), bytes.size()), std::ssize(bytes));
  close(ends[1]);
  const std::shared_ptr<void> closer(nullptr, [&](void* /*unused*/) { close(ends[0]); });
  return read_path("/dev/fd/" + std::to_string(ends[0]), options);
}

}  // namespace lathe::test
