// Streams of bytes, which stack: a file, under gzip, under a decoder.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <unistd.h>

#include <lathe/core/error.hpp>
#include <lathe/io/detail/descriptor.hpp>

namespace lathe::detail {

class ByteSource {
 public:
  ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  virtual ~ByteSource() = default;

  /// Fills the start of `out`, which has room for a block, and says how much. 0 is the end.
  virtual std::size_t read(std::span<char> out) = 0;

  static constexpr std::size_t block_size = 1 << 16;
};

class FileBytes final : public ByteSource {
 public:
  explicit FileBytes(Descriptor file) : file_(std::move(file)) {}

  std::size_t read(std::span<char> out) override {
    const auto count = uninterrupted([&] { return ::read(file_.number(), out.data(), out.size()); });
    if (count < 0) throw Error(system_failure(file_.path(), "read"));
    return static_cast<std::size_t>(count);
  }

 private:
  Descriptor file_;
};

/// Gives bytes that outlive it, at most `step` at a time, as a pipe may.
class MemoryBytes final : public ByteSource {
 public:
  explicit MemoryBytes(std::string_view bytes, std::size_t step = block_size) : bytes_(bytes), step_(step) {}

  std::size_t read(std::span<char> out) override {
    const std::size_t count = bytes_.copy(out.data(), std::min(out.size(), step_));
    bytes_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view bytes_;
  std::size_t step_;
};

/// Shows what comes next in a source without consuming it, since a pipe cannot be read twice.
class Lookahead {
 public:
  explicit Lookahead(std::unique_ptr<ByteSource> source) : source_(std::move(source)) {}

  /// At least `count` bytes, or all that are left. Valid until the next `peek`.
  std::string_view peek(std::size_t count) {
    while (end_ - begin_ < count && !ended_) fill();
    return {buffer_.data() + begin_, end_ - begin_};
  }

  /// Exactly `count` bytes, or all that are left: the same, however the source divides its bytes.
  std::string_view head(std::size_t count) { return peek(count).substr(0, count); }

  /// Consumes bytes that `peek` has shown.
  void skip(std::size_t count) { begin_ += count; }

 private:
  void fill() {
    // Moving the rest down only once it is the smaller part keeps the cost linear.
    if (begin_ > 0 && begin_ >= end_ - begin_) {
      std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
    }
    buffer_.resize(std::max(buffer_.size(), end_ + ByteSource::block_size));
    const std::size_t count = source_->read({buffer_.data() + end_, ByteSource::block_size});
    end_ += count;
    ended_ = count == 0;
  }

  std::unique_ptr<ByteSource> source_;
  std::string buffer_;
  std::size_t begin_ = 0, end_ = 0;
  bool ended_ = false;
};

}  // namespace lathe::detail
