// Copies between the host and a GPU. They go through pinned memory, so that the host need not wait for one
// that goes to the device.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <lathe/backend/gpu/device.hpp>

namespace lathe::detail {

using Bytes = std::span<const std::byte>;

/// Pinned memory that is handed out in turn. A part is used again only once its copies have run.
template <GpuVendor V>
class PinnedRing {
 public:
  static constexpr Index part_bytes = 4 << 20, parts = 4;

  explicit PinnedRing(GpuDevice<V>& device)
      : device_(device), memory_(device.allocate_pinned(parts * part_bytes)) {}

  /// For one copy of at most a part, which must go to the compute stream before the next call.
  std::byte* take(Index bytes) {
    if (used_ + bytes > part_bytes) {
      left_at_[part_] = device_.mark(Stream::compute);
      part_ = (part_ + 1) % parts;
      used_ = 0;
      if (const auto left = std::exchange(left_at_[part_], {})) device_.wait_on_host(*left);
    }
    return memory_.get() + part_ * part_bytes + std::exchange(used_, round_up(used_ + bytes, 64));
  }

  /// The host has waited for every copy so far.
  void forget_copies() { left_at_ = {}; }

 private:
  GpuDevice<V>& device_;
  Arena::Memory memory_;
  Index part_ = 0, used_ = 0;
  std::array<std::optional<typename V::Event>, parts> left_at_{};
};

/// The next step's batches, which travel on the transfer stream while this step runs. An upload finds them by
/// their bytes, so a wrong guess costs only time.
template <GpuVendor V>
class Inbox {
 public:
  static constexpr Index capacity = 8 << 20;

  explicit Inbox(GpuDevice<V>& device)
      : device_(device), pinned_(device.allocate_pinned(capacity)), arrivals_(device.allocate(capacity)) {}

  void fill(std::span<const Bytes> all) {
    if (arrived_) device_.wait_on_host(*arrived_);  // a step ago, so this takes no time
    entries_.clear();
    Index used = 0;
    for (const Bytes bytes : all) {
      if (bytes.empty() || used + std::ssize(bytes) > capacity) continue;
      std::ranges::copy(bytes, pinned_.get() + used);
      entries_.emplace_back(pinned_.get() + used, bytes.size());
      used = round_up(used + std::ssize(bytes), 64);
    }
    if (used == 0) return;
    V& vendor = device_.vendor();
    if (read_) vendor.wait(Stream::transfer, *read_);
    vendor.copy(Stream::transfer, arrivals_.get(), pinned_.get(), used);
    arrived_ = vendor.mark(Stream::transfer);
  }

  /// False if they are not here.
  bool deliver(void* to, Bytes bytes) {
    const auto entry = std::ranges::find_if(entries_, [&](Bytes each) {
      return each.size() == bytes.size() && std::memcmp(each.data(), bytes.data(), bytes.size()) == 0;
    });
    if (entry == entries_.end() || !arrived_) return false;
    V& vendor = device_.in_order();
    vendor.wait(Stream::compute, *arrived_);
    vendor.copy(Stream::compute, to, arrivals_.get() + (entry->data() - pinned_.get()), std::ssize(bytes));
    read_ = vendor.mark(Stream::compute);
    return true;
  }

 private:
  GpuDevice<V>& device_;
  Arena::Memory pinned_, arrivals_;
  std::vector<Bytes> entries_;  // in the pinned memory
  std::optional<typename V::Event> arrived_, read_;
};

template <GpuVendor V>
class Transfers {
 public:
  explicit Transfers(GpuDevice<V>& device) : device_(device), ring_(device), inbox_(device) {}

  void expect(std::span<const Bytes> uploads) { inbox_.fill(uploads); }

  void copy_in(std::byte* to, Bytes from) {
    if (from.empty() || inbox_.deliver(to, from)) return;
    in_pieces(std::ssize(from), [&](std::byte* pinned, Index first, Index bytes) {
      std::memcpy(pinned, from.data() + first, bytes);
      device_.in_order().copy(Stream::compute, to + first, pinned, bytes);
    });
  }

  void copy_out(std::span<std::byte> to, const std::byte* from) {
    in_pieces(std::ssize(to), [&](std::byte* pinned, Index first, Index bytes) {
      device_.in_order().copy(Stream::compute, pinned, from + first, bytes);
      device_.wait_on_host(device_.mark(Stream::compute));
      ring_.forget_copies();
      std::memcpy(to.data() + first, pinned, bytes);
    });
  }

  /// `bytes` on the device, for the work that is submitted before the next call. Every layer of a pass asks
  /// for the same, which travels once.
  const std::byte* table(Bytes bytes) {
    if (std::ranges::equal(bytes, table_bytes_)) return table_.get();
    table_bytes_.clear();
    if (std::ssize(bytes) > table_capacity_) {
      const Index capacity = std::max<Index>(2 * std::ssize(bytes), 1 << 16);
      table_ = device_.allocate(capacity);
      table_capacity_ = capacity;
    }
    copy_in(table_.get(), bytes);
    table_bytes_.assign(bytes.begin(), bytes.end());
    return table_.get();
  }

 private:
  template <class Copy>
  void in_pieces(Index all, const Copy& copy) {
    for (Index first = 0; first < all; first += PinnedRing<V>::part_bytes) {
      const Index bytes = std::min(all - first, PinnedRing<V>::part_bytes);
      copy(ring_.take(bytes), first, bytes);
    }
  }

  GpuDevice<V>& device_;
  PinnedRing<V> ring_;
  Inbox<V> inbox_;
  Arena::Memory table_;
  Index table_capacity_ = 0;
  std::vector<std::byte> table_bytes_;
};

}  // namespace lathe::detail
