// Unpacks gzip as it is read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <zlib.h>

#include <lathe/core/error.hpp>
#include <lathe/data/readers/bytes.hpp>

namespace lathe::detail {

inline constexpr std::string_view gzip_magic = "\x1F\x8B";

/// Reads every member, as `cat a.gz b.gz` and bgzip write several, and checks each one's checksum.
class GzipBytes final : public ByteSource {
 public:
  GzipBytes(Lookahead packed, std::string name) : packed_(std::move(packed)), name_(std::move(name)) {
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + gzip_wrapper) != Z_OK) throw std::bad_alloc();
  }

  ~GzipBytes() override { inflateEnd(&stream_); }

  std::size_t read(std::span<char> out) override {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = block_size;
    while (stream_.avail_out == block_size && (in_member_ || start_member())) {
      const std::string_view input = packed_.peek(1);
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
      stream_.avail_in = static_cast<uInt>(input.size());
      const int status = inflate(&stream_, Z_NO_FLUSH);
      packed_.skip(input.size() - stream_.avail_in);
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      if (status == Z_BUF_ERROR)
        throw InputError(name_ + ": the gzip stream ends early; is the file cut off?");
      if (status != Z_OK && status != Z_STREAM_END) refuse(stream_.msg != nullptr ? stream_.msg : "bad data");
      in_member_ = status == Z_OK;
    }
    return block_size - stream_.avail_out;
  }

 private:
  /// False at the end. Zeros after a member are padding.
  bool start_member() {
    for (std::string_view input = packed_.peek(1); input.starts_with('\0'); input = packed_.peek(1))
      packed_.skip(std::min(input.find_first_not_of('\0'), input.size()));
    const std::string_view start = packed_.head(gzip_magic.size());
    if (start.empty()) return false;
    if (start != gzip_magic) refuse("other bytes follow its end");
    inflateReset(&stream_);
    return true;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    throw InputError(cat(name_, ": the gzip stream is corrupt: ", cause));
  }

  Lookahead packed_;
  std::string name_;
  z_stream stream_{};
  bool in_member_ = false;
};

}  // namespace lathe::detail
