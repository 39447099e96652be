// Writes Protocol Buffers. The few messages that trackers read do not warrant the library and its compiler.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lathe::detail {

template <std::unsigned_integral Word>
std::string little_endian(Word word) {
  std::string bytes(sizeof word, '\0');
  for (std::size_t i = 0; i < sizeof word; ++i) bytes[i] = static_cast<char>(word >> (8 * i));
  return bytes;
}

/// Each call appends the field with that number. A repeated field is appended once for each item.
class Proto {
 public:
  Proto& integer(int field, std::int64_t value) {
    key(field, varint);
    append_varint(static_cast<std::uint64_t>(value));
    return *this;
  }

  Proto& real(int field, double value) {
    key(field, fixed64);
    bytes_ += little_endian(std::bit_cast<std::uint64_t>(value));
    return *this;
  }

  Proto& real(int field, float value) {
    key(field, fixed32);
    bytes_ += little_endian(std::bit_cast<std::uint32_t>(value));
    return *this;
  }

  /// Readers refuse a `string` field that is not UTF-8.
  Proto& text(int field, std::string_view value) {
    key(field, delimited);
    append_varint(value.size());
    bytes_ += value;
    return *this;
  }

  Proto& message(int field, const Proto& value) { return text(field, value.bytes_); }

  const std::string& bytes() const { return bytes_; }

 private:
  enum WireType { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

  void key(int field, WireType type) { append_varint(static_cast<std::uint64_t>(field) << 3 | type); }

  void append_varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

}  // namespace lathe::detail
