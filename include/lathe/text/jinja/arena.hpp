// The memory and the budget of one rendering.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <lathe/text/jinja/limits.hpp>
#include <lathe/text/jinja/value.hpp>

namespace lathe::detail::jinja {

/// Hands out memory that lasts as long as it does, and counts work against the limits.
class Arena {
 public:
  std::size_t steps() const { return steps_; }

  /// A step is one tag, expression or item visited. Other work is priced to take about as long.
  void charge(std::size_t steps = 1) {
    steps_ += steps;
    if (steps_ > max_steps) fail_limit(max_steps, "steps");
  }
  /// For bytes that are copied or compared in bulk.
  void charge_copy(std::size_t bytes) { charge(1 + bytes / 256); }
  /// For bytes that are looked at one by one.
  void charge_scan(std::size_t bytes) { charge(1 + bytes / 16); }
  /// For text whose letters are decoded and classified.
  void charge_letters(std::size_t bytes) { charge(1 + bytes / 2); }

  void charge_memory(std::size_t bytes) {
    memory_ += bytes;
    if (memory_ > max_memory_bytes) fail_limit(max_memory_bytes, "bytes of memory");
  }

  [[nodiscard]] Descent descend() {
    charge();
    return {depth_, max_depth};
  }

  template <class T>
  T* make(const T& object) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= alignment);
    return new (allocate(sizeof(T))) T(object);
  }

  /// `count` absent values.
  std::span<Value> values(std::size_t count) {
    if (count > max_items) fail_limit(max_items, "items in a list");
    auto* first = reinterpret_cast<Value*>(allocate(count * sizeof(Value)));
    std::uninitialized_default_construct_n(first, count);
    return {first, count};
  }

  Value sequence(Kind kind, Values items) {
    const std::span<Value> copy = values(items.size());
    std::copy(items.begin(), items.end(), copy.begin());
    return Value::sequence(kind, copy);
  }

  Value pair(Value first, Value second) {
    const Value both[] = {first, second};
    return sequence(Kind::tuple, both);
  }

  Value string(std::string_view text) { return concatenate({}, text); }

  Value concatenate(std::string_view left, std::string_view right) {
    const std::size_t size = left.size() + right.size();
    if (size > max_text_bytes) fail_limit(max_text_bytes, "bytes of text");
    return Value::string({append(left.data(), left.size(), right.data(), right.size()), size});
  }

  Value concatenate(Kind kind, Values left, Values right) {
    const std::size_t size = left.size() + right.size();
    if (size > max_items) fail_limit(max_items, "items in a list");
    const char* joined = append(reinterpret_cast<const char*>(left.data()), left.size_bytes(),
                                reinterpret_cast<const char*>(right.data()), right.size_bytes());
    return Value::sequence(kind, {reinterpret_cast<const Value*>(joined), size});
  }

 private:
  static constexpr std::size_t alignment = 8;
  static constexpr std::size_t block_bytes = 16 << 10;
  static constexpr std::size_t growable_bytes = 1 << 10;

  /// The unused end of a long concatenation's buffer.
  struct Room {
    char* begin;
    std::size_t size;
  };

  char* allocate(std::size_t bytes) {
    charge_copy(bytes);
    bytes = (bytes + alignment) / alignment * alignment;  // never zero, so each result is distinct
    if (bytes > block_bytes / 4) return new_block(bytes);
    if (bytes > free_.size) free_ = {new_block(block_bytes), block_bytes};
    free_ = {free_.begin + bytes, free_.size - bytes};
    return free_.begin - bytes;
  }

  char* new_block(std::size_t bytes) {
    charge_memory(bytes);
    blocks_.push_back(std::make_unique_for_overwrite<char[]>(bytes));
    return blocks_.back().get();
  }

  // Long results get room to grow in place, which keeps `ns.text = ns.text + piece` in a loop linear.
  // Older values still end where they did, so they never see what is added.
  const char* append(const char* left, std::size_t left_size, const char* right, std::size_t right_size) {
    const bool growable = left_size >= growable_bytes;
    for (Room& room : std::span(rooms_).first(growable ? rooms_.size() : 0)) {
      if (room.begin != left + left_size || room.size < right_size) continue;
      charge_copy(right_size);
      remember(room, {std::copy_n(right, right_size, room.begin), room.size - right_size});
      return left;
    }
    const std::size_t spare = growable ? left_size / 2 : 0;
    char* joined = allocate(left_size + right_size + spare);
    char* end = std::copy_n(right, right_size, std::copy_n(left, left_size, joined));
    if (growable) remember(rooms_.back(), {end, spare});
    return joined;
  }

  /// Drops `stale` from the rooms and puts `room` first.
  void remember(Room& stale, Room room) {
    std::copy_backward(rooms_.data(), &stale, &stale + 1);
    rooms_.front() = room;
  }

  std::vector<std::unique_ptr<char[]>> blocks_;
  std::array<Room, 32> rooms_{};  // the most recently used first
  Room free_{};
  std::size_t memory_ = 0;
  std::size_t steps_ = 0;
  int depth_ = 0;
};

/// Builds a string within the limits.
class TextBuilder {
 public:
  explicit TextBuilder(Arena& arena) : arena_(arena) {}

  TextBuilder& operator<<(std::string_view piece) {
    if (text_.size() + piece.size() > max_text_bytes) fail_limit(max_text_bytes, "bytes of text");
    arena_.charge_copy(piece.size());
    arena_.charge_memory(piece.size());
    text_ += piece;
    return *this;
  }

  TextBuilder& repeat(std::string_view piece, std::int64_t times) {
    for (; times > 0 && !piece.empty(); --times) *this << piece;
    return *this;
  }

  Arena& arena() const { return arena_; }
  std::size_t size() const { return text_.size(); }
  Value value() const { return arena_.string(text_); }
  std::string release() { return std::move(text_); }

 private:
  Arena& arena_;
  std::string text_;
};

/// Builds a list, or anything laid out like one, within the limits.
class ListBuilder {
 public:
  explicit ListBuilder(Arena& arena) : arena_(arena) {}

  void add(Value item) {
    arena_.charge();
    if (size_ == slots_.size()) {
      const std::span<Value> larger = arena_.values(std::max<std::size_t>(4, 2 * size_));
      std::copy(slots_.begin(), slots_.end(), larger.begin());
      slots_ = larger;
    }
    slots_[size_++] = item;
  }

  std::span<Value> items() const { return slots_.first(size_); }
  Value value(Kind kind = Kind::list) const { return Value::sequence(kind, items()); }
  Value generator() const { return Value::object(Kind::generator, arena_.make(Generator{items()})); }

 private:
  Arena& arena_;
  std::span<Value> slots_;
  std::size_t size_ = 0;
};

}  // namespace lathe::detail::jinja
