// The rows of a data set, read and checked but not yet tokenised.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/data/detail/file_text.hpp>
#include <lathe/data/detail/json_records.hpp>
#include <lathe/data/detail/report.hpp>
#include <lathe/data/detail/row.hpp>
#include <lathe/data/detail/split.hpp>
#include <lathe/data/example.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/json.hpp>

namespace lathe {

class Dataset;

namespace detail {
inline const std::vector<Row>& rows_of(const Dataset& dataset);
}

struct OpenOptions {
  bool skip_bad_rows = false;  ///< report a malformed row and go on, where the default is to throw
  Log log = log_to_stderr;
};

/// Never empty, and cheap to copy. docs/data.md lists the shapes that rows may have.
class Dataset {
 public:
  /// Reads JSON Lines or a JSON array, from a file or a pipe.
  static Dataset open(const fs::path& path, const OpenOptions& options = {}) {
    const std::string name = path.string();
    const std::string text = detail::data_file_text(read_file(path), name);
    detail::RowReport report(name, options.skip_bad_rows, options.log);
    std::vector<detail::Row> rows;
    for (const detail::JsonRecord& record : detail::split_json_records(text, name)) {
      try {
        const Json row = detail::parse_json_record(record, report.lists_next_refusal());
        rows.push_back({detail::read_row(row), record.place});
      } catch (const InputError& error) {
        report.refuse(record.place, error.what());
      }
    }
    report.finish(std::ssize(rows));
    return {name, std::move(rows)};
  }

  /// Takes objects of the same shapes as a file's rows.
  static Dataset from_rows(const std::vector<Json>& rows) { return from_items(rows, detail::read_row); }

  /// Takes rows that are already tokenised.
  static Dataset from_examples(std::vector<Example> examples) {
    return from_items(examples, [](Example& example) {
      detail::check_example(example);
      return std::move(example);
    });
  }

  /// What messages call this data set: the path that it was read from.
  const std::string& name() const { return name_; }

  std::int64_t size() const { return std::ssize(*rows_); }

  /// Whether some row goes through the chat template.
  bool has_chats() const {
    return std::ranges::any_of(
        *rows_, [](const detail::Row& row) { return std::holds_alternative<detail::ChatRow>(row.content); });
  }

  /// Draws `held_out_rows` rows at random. Gives the rest, then those, each in the original order.
  std::pair<Dataset, Dataset> split(std::int64_t held_out_rows, std::uint64_t seed) const {
    auto [rest, held_out] = detail::split_rows(*rows_, held_out_rows, seed, name_);
    return {{name_, std::move(rest)}, {name_ + " (held-out rows)", std::move(held_out)}};
  }

 private:
  friend const std::vector<detail::Row>& detail::rows_of(const Dataset& dataset);

  Dataset(std::string name, std::vector<detail::Row> rows)
      : name_(std::move(name)), rows_(std::make_shared<const std::vector<detail::Row>>(std::move(rows))) {}

  template <class Items, class Read>
  static Dataset from_items(Items& items, Read read) {
    const std::string name = "the data set";
    if (items.empty()) throw InputError(name + " holds no rows");
    std::vector<detail::Row> rows;
    for (auto& item : items) {
      const detail::RowPlace place{.row = std::ssize(rows) + 1};
      try {
        rows.push_back({read(item), place});
      } catch (const InputError& error) {
        throw InputError(detail::cat(name, ": ", place.text(), ": ", error.what()));
      }
    }
    return {name, std::move(rows)};
  }

  std::string name_;
  std::shared_ptr<const std::vector<detail::Row>> rows_;
};

inline const std::vector<detail::Row>& detail::rows_of(const Dataset& dataset) { return *dataset.rows_; }

}  // namespace lathe
