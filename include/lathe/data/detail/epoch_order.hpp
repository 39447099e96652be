// The order in which an epoch takes its sources' items, which are rows or packs. Nothing of it is stored.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <lathe/core/random.hpp>
#include <lathe/core/shape.hpp>
#include <lathe/data/detail/permutation.hpp>

namespace lathe::detail {

struct SourceItems {
  Index count = 0;
  double share = 1;
};

class EpochOrder {
 public:
  struct Item {
    std::size_t source;
    Index index;
  };

  /// No source is empty. With no `key`, nothing is shuffled, and the sources follow each other.
  EpochOrder(std::vector<SourceItems> sources, std::optional<RandomKey> key)
      : sources_(std::move(sources)), key_(key) {
    double shares = 0;
    for (const auto& [count, share] : sources_) {
      size_ += count;
      shares += share;
    }
    // Rounding the running sum keeps the total, and no source goes without an item.
    double passed = 0;
    for (Index later = std::ssize(sources_); const SourceItems& source : sources_) {
      passed += source.share / shares;
      const Index end = --later == 0 ? size_ : std::llround(passed * static_cast<double>(size_));
      starts_.push_back(std::clamp(end, starts_.back() + 1, size_ - later));
    }
  }

  Index size() const { return size_; }

  /// How many of an epoch's items come from this source.
  Index quota(std::size_t source) const { return starts_[source + 1] - starts_[source]; }

  /// A source goes round all its items before it repeats one, whatever epochs that takes.
  Item at(Index epoch, Index place) const {
    if (key_) place = Permutation(size_, key_->fork(epoch))(place);
    if (sources_.size() == 1) return {0, place};
    const std::size_t source = std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
    const Index count = sources_[source].count, drawn = epoch * quota(source) + place - starts_[source];
    if (!key_) return {source, drawn % count};
    return {source, Permutation(count, key_->fork("lap").fork(source).fork(drawn / count))(drawn % count)};
  }

 private:
  std::vector<SourceItems> sources_;
  std::optional<RandomKey> key_;
  Index size_ = 0;
  std::vector<Index> starts_{0};  // (sources + 1) of each one's places, before the shuffle
};

}  // namespace lathe::detail
