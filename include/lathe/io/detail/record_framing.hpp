// How TensorBoard and Weights & Biases mark off and checksum the records of a file.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <zlib.h>

#include <lathe/io/detail/protobuf.hpp>

namespace lathe::detail {

inline std::uint32_t masked_crc32c(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) != 0 ? 0x82F63B78 : 0);
      remainders[byte] = rest;
    }
    return remainders;
  }();
  std::uint32_t crc = 0xFFFFFFFF;
  for (const char byte : bytes) crc = (crc >> 8) ^ table[(crc ^ static_cast<unsigned char>(byte)) & 0xFF];
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

/// A record of a TensorBoard event file.
inline std::string tf_record(const std::string& payload) {
  const std::string length = little_endian<std::uint64_t>(payload.size());
  return length + little_endian(masked_crc32c(length)) + payload + little_endian(masked_crc32c(payload));
}

/// The bytes of a .wandb file. It is LevelDB's log, with a header and zlib's CRC: records are cut into chunks
/// that never cross a block.
class WandbFraming {
 public:
  void add(std::string_view record) {
    for (bool first = true, last = false; !last; first = false) {
      if (room() < chunk_header_size) pending_.append(room(), '\0');
      const std::string_view piece = record.substr(0, room() - chunk_header_size);
      record.remove_prefix(piece.size());
      last = record.empty();
      const Chunk kind = first ? (last ? whole : opening) : (last ? closing : middle);
      const std::string checked = std::string(1, kind).append(piece);
      const auto crc = crc32_z(0, reinterpret_cast<const Bytef*>(checked.data()), checked.size());
      pending_ += little_endian(static_cast<std::uint32_t>(crc));
      pending_ += little_endian(static_cast<std::uint16_t>(piece.size()));
      pending_ += checked;
    }
  }

  /// What the file has grown by since the last call.
  std::string take() {
    taken_ += pending_.size();
    return std::exchange(pending_, {});
  }

 private:
  enum Chunk : char { whole = 1, opening, middle, closing };
  static constexpr std::size_t block_size = 1 << 15, chunk_header_size = 7;

  std::size_t room() const { return block_size - (taken_ + pending_.size()) % block_size; }

  std::string pending_{":W&B\xE1\xBE\0", 7};  // a name, a magic number and version 0
  std::size_t taken_ = 0;
};

}  // namespace lathe::detail
