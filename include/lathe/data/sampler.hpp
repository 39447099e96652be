// Which rows each optimizer step takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/random.hpp>
#include <lathe/core/ranges.hpp>
#include <lathe/data/detail/epoch_order.hpp>
#include <lathe/data/detail/packs.hpp>
#include <lathe/data/examples.hpp>

namespace lathe {

namespace detail {
[[noreturn]] inline void refuse_grouped_packs() {
  throw InputError("group_by_length has no effect with packing, which makes all batches as long");
}
}  // namespace detail

/// With `pack_tokens`, the sizes count packs and not rows.
struct SamplerOptions {
  Index batch_rows = 1;    ///< rows in a micro-batch
  Index accumulation = 1;  ///< micro-batches in a step
  bool shuffle = true;     ///< a new order in every epoch
  std::uint64_t seed = 0;
  std::optional<Index> step_rows{};    ///< in place of batch_rows · accumulation
  std::optional<Index> pack_tokens{};  ///< puts whole rows into packs of at most this many tokens
  bool group_by_length = false;        ///< sorts the rows of up to 50 steps at a time, longest first
};

/// Holds no position: a step's rows follow from its number, so a resumed run needs nothing else. They depend
/// on the size of a step, never on how that is split.
class Sampler {
 public:
  /// For rows whose lengths do not matter.
  explicit Sampler(Index rows, const SamplerOptions& options = {})
      : options_(checked(options)), parts_{{0, rows}}, order_(order_of({{rows}})) {
    if (options.pack_tokens || options.group_by_length)
      throw Error("Sampler: packing and grouping need the Examples, not only their number");
  }

  /// It mixes the sources by their weights.
  explicit Sampler(const Examples& examples, const SamplerOptions& options = {})
      : options_(checked(options)),
        length_of_([examples](Index row) { return examples.size_of(row).tokens; }),
        order_(order_of(add_parts(examples))) {}

  /// Rows, or packs.
  Index epoch_size() const { return order_.size(); }
  Index step_size() const {
    if (options_.step_rows) return std::min(*options_.step_rows, epoch_size());
    // The division keeps a huge product from overflowing.
    const bool takes_all = options_.accumulation > epoch_size() / options_.batch_rows;
    return takes_all ? epoch_size() : options_.batch_rows * options_.accumulation;
  }

  /// An epoch's last step may be short.
  Index steps_per_epoch() const { return (epoch_size() - 1) / step_size() + 1; }

  /// For each source that has rows: how often an epoch goes through it.
  std::vector<double> laps_per_epoch() const {
    std::vector<double> laps;
    laps.reserve(parts_.size());
    for (const Part& part : parts_)
      laps.push_back(static_cast<double>(order_.quota(laps.size())) / static_cast<double>(part.items()));
    return laps;
  }

  /// The row indices of each row or pack of `step`, which counts from 0 and runs on through the epochs.
  std::vector<std::vector<Index>> items(Index step) const {
    if (step < 0) throw Error(detail::cat("Sampler: steps count from 0, got ", step));
    const Index epoch = step / steps_per_epoch(), first = step % steps_per_epoch() * step_size();
    return options_.group_by_length ? grouped_items(epoch, first) : items_from(epoch, first, step_size());
  }

  /// Those of each of its micro-batches.
  std::vector<std::vector<Index>> micro_batches(Index step) const {
    const std::vector<detail::RowIds> all = items(step);
    namespace views = ranges::views;
    return all | views::chunk(std::min<Index>(options_.batch_rows, std::ssize(all))) |
           views::transform([](auto batch) { return batch | views::join | ranges::to<detail::RowIds>(); }) |
           ranges::to_vector;
  }

 private:
  struct Part {
    Index first_row = 0, rows = 0;
    std::optional<detail::Packs> packs{};

    Index items() const { return packs ? packs->size() : rows; }
  };

  static void require_positive(const char* what, std::optional<Index> value) {
    if (value && *value < 1) throw InputError(detail::cat(what, " must be at least 1, got ", *value));
  }

  static SamplerOptions checked(const SamplerOptions& options) {
    require_positive("the batch size", options.batch_rows);
    require_positive("the number of accumulation steps", options.accumulation);
    require_positive("the size of a step", options.step_rows);
    require_positive("the size of a pack", options.pack_tokens);
    if (options.pack_tokens && options.group_by_length) detail::refuse_grouped_packs();
    return options;
  }

  std::vector<detail::SourceItems> add_parts(const Examples& examples) {
    std::vector<detail::SourceItems> sources;
    for (Index first = 0; const detail::StoredRows& stored : detail::parts_of(examples)) {
      if (stored.size() == 0) continue;
      Part& part = parts_.emplace_back(Part{first, stored.size()});
      first += part.rows;
      if (options_.pack_tokens) {
        const DataReport& all = stored.store->notes().report;
        part.packs.emplace(length_of_, part.first_row, first, *options_.pack_tokens,
                           static_cast<double>(all.tokens) / static_cast<double>(all.rows));
      }
      sources.push_back({part.items(), stored.share});
    }
    return sources;
  }

  detail::EpochOrder order_of(std::vector<detail::SourceItems> sources) const {
    require_positive("the number of rows", sources.empty() ? 0 : sources.front().count);
    const RandomKey key = RandomKey(options_.seed).fork("sampler");
    return {std::move(sources), options_.shuffle ? std::optional(key) : std::nullopt};
  }

  /// Fewer than `count` at the epoch's end.
  std::vector<detail::RowIds> items_from(Index epoch, Index first, Index count) const {
    const auto rows_at = [&](Index place) {
      const auto [source, index] = order_.at(epoch, place);
      const Part& part = parts_[source];
      return part.packs ? (*part.packs)[index] : detail::RowIds{part.first_row + index};
    };
    return ranges::views::iota(first, first + std::min(count, epoch_size() - first)) |
           ranges::views::transform(rows_at) | ranges::to_vector;
  }

  /// The groups are as large as those of transformers' LengthGroupedSampler.
  std::vector<detail::RowIds> grouped_items(Index epoch, Index first) const {
    const Index group = std::clamp<Index>(epoch_size() / step_size() / 4, 1, 50) * step_size();
    const Index skipped = first % group;
    std::vector<std::pair<Index, Index>> rows;  // the length, and the row
    for (const detail::RowIds& item : items_from(epoch, first - skipped, group))
      rows.emplace_back(length_of_(item.front()), item.front());
    std::ranges::stable_sort(rows, std::greater(), &std::pair<Index, Index>::first);
    std::vector<detail::RowIds> chosen;
    for (Index i = skipped; i < std::min<Index>(skipped + step_size(), std::ssize(rows)); ++i)
      chosen.push_back({rows[i].second});
    return chosen;
  }

  SamplerOptions options_;
  detail::RowLength length_of_;
  std::vector<Part> parts_;
  detail::EpochOrder order_;
};

}  // namespace lathe
