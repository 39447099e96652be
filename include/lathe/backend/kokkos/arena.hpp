// Hands out pieces of a few large slabs, so that a steady step asks the system for nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <memory_resource>
#include <set>
#include <utility>
#include <vector>

#include <lathe/core/shape.hpp>

namespace lathe::detail {

/// Best fit, with freed neighbours merged: batches of any size reuse the same bytes, and gradients take the
/// room that activations leave. Not thread-safe. Pieces keep the arena alive.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  using Memory = std::shared_ptr<std::byte>;
  using SlabSource = std::function<Memory(Index bytes)>;

  static constexpr Index alignment = 64;
  static constexpr Index default_slab_bytes = Index{256} << 20;

  /// The host's pages cost nothing until they are touched, but a GPU's do.
  enum class Resident { touched_bytes, whole_slabs };

  explicit Arena(SlabSource source, Index slab_bytes = default_slab_bytes,
                 Resident resident = Resident::touched_bytes)
      : source_(std::move(source)), slab_bytes_(slab_bytes), resident_(resident) {}

  Memory allocate(Index wanted) {
    const Index bytes = round_up(std::max<Index>(wanted, 1), alignment);
    auto fit = holes_by_size_.lower_bound({bytes, Place{}});
    if (fit == holes_by_size_.end()) {
      add_slab(std::max(bytes, slab_bytes_));
      fit = holes_by_size_.lower_bound({bytes, Place{}});
    }
    const Place place = fit->second;
    const Index left = take_hole(holes_.find(place)) - bytes;
    if (left > 0) add_hole({place.slab, place.offset + bytes}, left);

    Slab& slab = slabs_[place.slab];
    slab.touched = std::max(slab.touched, place.offset + bytes);
    live_bytes_ += bytes;
    most_live_bytes_ = std::max(most_live_bytes_, live_bytes_);
    peak_bytes_ = std::max(peak_bytes_, touched_bytes());
    return {slab.memory.get() + place.offset,
            [self = shared_from_this(), place, bytes](std::byte*) { self->release(place, bytes); }};
  }

  /// Makes its slabs add up to about that much.
  void reserve(Index bytes) {
    drop_empty_slabs();
    for (const Slab& slab : slabs_) bytes -= slab.bytes;
    if (bytes > 0) add_slab(round_up(bytes, alignment));
  }

  Index live_bytes() const { return live_bytes_; }
  Index most_live_bytes() const { return most_live_bytes_; }

  /// The most bytes ever resident at once, holes included.
  Index peak_bytes() const { return peak_bytes_; }

 private:
  // Not an address, so that the same requests give the same layout in every run.
  struct Place {
    std::size_t slab = 0;
    Index offset = 0;
    friend bool operator==(const Place&, const Place&) = default;  // nvcc omits the implicit one
    friend auto operator<=>(const Place&, const Place&) = default;
  };
  struct Slab {
    Memory memory;
    Index bytes = 0;
    Index touched = 0;
  };
  using Holes = std::pmr::map<Place, Index>;

  Index touched_bytes() const {
    Index total = 0;
    for (const Slab& slab : slabs_) total += slab.touched;
    return total;
  }

  void add_hole(Place place, Index bytes) {
    holes_.emplace(place, bytes);
    holes_by_size_.emplace(bytes, place);
  }

  Index take_hole(Holes::iterator hole) {
    const Index bytes = hole->second;
    holes_by_size_.erase({bytes, hole->first});
    holes_.erase(hole);
    return bytes;
  }

  void drop_empty_slabs() {
    for (std::size_t index = 0; index < slabs_.size(); ++index) {
      const auto hole = holes_.find({index, 0});
      if (hole == holes_.end() || hole->second != slabs_[index].bytes) continue;
      take_hole(hole);
      slabs_[index] = {};
    }
  }

  void add_slab(Index bytes) {
    drop_empty_slabs();  // which were too small, and would stay resident for nothing
    slabs_.push_back({source_(bytes), bytes, resident_ == Resident::whole_slabs ? bytes : 0});
    add_hole({slabs_.size() - 1, 0}, bytes);
  }

  void release(Place place, Index bytes) {
    live_bytes_ -= bytes;
    if (const auto next = holes_.find({place.slab, place.offset + bytes}); next != holes_.end()) {
      bytes += take_hole(next);
    }
    if (const auto after = holes_.lower_bound(place); after != holes_.begin()) {
      const auto before = std::prev(after);
      if (Place{before->first.slab, before->first.offset + before->second} == place) {
        place = before->first;
        bytes += take_hole(before);
      }
    }
    add_hole(place, bytes);
  }

  SlabSource source_;
  Index slab_bytes_;
  Resident resident_;
  std::vector<Slab> slabs_;
  std::pmr::unsynchronized_pool_resource nodes_;  // close together, as every op finds them out of cache
  Holes holes_{&nodes_};
  std::pmr::set<std::pair<Index, Place>> holes_by_size_{&nodes_};
  Index live_bytes_ = 0, most_live_bytes_ = 0;
  Index peak_bytes_ = 0;
};

}  // namespace lathe::detail
