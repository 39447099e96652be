// A data set as tokens. It may be far larger than memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/random.hpp>
#include <lathe/core/ranges.hpp>
#include <lathe/data/detail/permutation.hpp>
#include <lathe/data/detail/stored_rows.hpp>
#include <lathe/data/example.hpp>
#include <lathe/data/report.hpp>

namespace lathe {

class Examples;

namespace detail {
inline const std::vector<StoredRows>& parts_of(const Examples& examples);
}

/// Comes from `encode`. A range of Example, each made when it is asked for. Cheap to copy, and safe to share
/// among threads.
class Examples : public ranges::view_facade<Examples, ranges::finite> {
 public:
  Examples() = default;
  explicit Examples(std::vector<detail::StoredRows> parts)
      : parts_(std::make_shared<const std::vector<detail::StoredRows>>(std::move(parts))) {
    for (const detail::StoredRows& part : *parts_) size_ += part.size();
  }

  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }  // NOLINT(*-shadowing-base-method): a facade's default

  /// 2 for pairs: the chosen one, and then the rejected one.
  Index answers() const { return parts_->empty() ? 1 : parts_->front().answers; }

  /// With its prompt.
  Example answer(Index row, Index which) const {
    if (which < 0 || which >= answers()) throw Error(detail::cat("a row has no answer ", which));
    const auto [store, index] = locate(row);
    return (*store)[index + which];
  }

  Example operator[](Index row) const { return answer(row, 0); }

  /// Of all its answers. Far cheaper than the row itself.
  RowSize size_of(Index row) const {
    const auto [store, index] = locate(row);
    RowSize all;
    for (Index which = 0; which < answers(); ++which) {
      const RowSize one = store->size_of(index + which);
      all = {all.tokens + one.tokens, all.targets + one.targets};
    }
    return all;
  }

  /// Such as "chats.jsonl: line 3".
  std::string place_of(Index row) const {
    const auto [store, index] = locate(row);
    return store->place_of(index);
  }

  std::vector<Example> to_vector() const { return {begin(), end()}; }

  /// Of the data set as it was read, whatever a split has taken from it since.
  DataReport report() const {
    DataReport all;
    for (const detail::StoredRows& part : *parts_) all += part.store->notes().report;
    all.rows /= answers();
    return all;
  }

  /// Draws `held_out_rows` rows at random. Gives the rest, then those, each in the original order.
  std::pair<Examples, Examples> split(Index held_out_rows, std::uint64_t seed) const {
    if (held_out_rows < 1 || held_out_rows >= size_) {
      throw InputError(detail::cat(empty() ? "" : parts_->front().store->names().source + ": ",
                                   "cannot hold out ", held_out_rows, " of ", size_,
                                   " rows; each part needs at least one"));
    }
    const detail::Permutation draw(size_, RandomKey(seed).fork("split"));
    std::vector<Index> drawn(held_out_rows);
    for (Index i = 0; i < held_out_rows; ++i) drawn[i] = draw(i);
    std::ranges::sort(drawn);

    std::vector<detail::StoredRows> rest, held_out;
    auto next = drawn.begin();
    for (Index first = 0; const detail::StoredRows& part : *parts_) {
      std::vector<Index> rows;
      for (; next != drawn.end() && *next < first + part.size(); ++next) rows.push_back(*next - first);
      auto [kept, taken] = part.without(std::move(rows));
      rest.push_back(std::move(kept));
      held_out.push_back(std::move(taken));
      first += part.size();
    }
    return {Examples(std::move(rest)), Examples(std::move(held_out))};
  }

 private:
  friend ranges::range_access;
  friend const std::vector<detail::StoredRows>& detail::parts_of(const Examples& examples);

  struct Cursor {
    const Examples* examples = nullptr;
    Index row = 0;

    Example read() const { return (*examples)[row]; }
    bool equal(const Cursor& other) const { return row == other.row; }
    void next() { ++row; }
    void prev() { --row; }
    void advance(Index rows) { row += rows; }
    Index distance_to(const Cursor& other) const { return other.row - row; }
  };

  Cursor begin_cursor() const { return {this, 0}; }
  Cursor end_cursor() const { return {this, size_}; }

  std::pair<const detail::TokenStore*, Index> locate(Index row) const {
    if (row < 0 || row >= size_) throw Error(detail::cat("there are ", size_, " examples, got row ", row));
    auto part = parts_->begin();
    for (; row >= part->size(); ++part) row -= part->size();
    return {part->store.get(), part->index_in_store(row) * part->answers};
  }

  std::shared_ptr<const std::vector<detail::StoredRows>> parts_ =
      std::make_shared<const std::vector<detail::StoredRows>>();
  Index size_ = 0;
};

inline const std::vector<detail::StoredRows>& detail::parts_of(const Examples& examples) {
  return *examples.parts_;
}

namespace detail {
/// For after many calls of `size_of`.
inline void release_pages(const Examples& examples) {
  for (const StoredRows& part : parts_of(examples)) part.store->release_pages();
}
}  // namespace detail

}  // namespace lathe
