// Bytes that gather in memory, and move to a file in the cache folder when they grow large.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <sys/file.h>

#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

class Spool {
 public:
  static constexpr std::size_t most_in_memory = 16 << 20;

  /// With no folder, everything stays in memory.
  explicit Spool(std::optional<fs::path> folder) : folder_(std::move(folder)) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() {
    if (file_) ::unlink(path_.c_str());
  }

  std::uint64_t size() const { return written_ + buffer_.size(); }
  bool has_file() const { return file_.has_value(); }

  void append(std::string_view bytes) {
    buffer_ += bytes;
    if (folder_ && buffer_.size() >= most_in_memory) flush();
  }

  void append(const Spool& other) {
    std::string piece;
    for (std::uint64_t done = 0; done < other.written_; done += piece.size()) {
      piece.resize(std::min<std::uint64_t>(other.written_ - done, most_in_memory));
      Descriptor::for_reading(other.path_).read_at(done, piece.data(), piece.size());
      append(piece);
    }
    append(other.buffer_);
  }

  /// All the bytes, if it has no file.
  std::string take_bytes() { return std::move(buffer_); }

  /// Writes out all the bytes. The file goes with the spool, unless it is renamed.
  const fs::path& flush() {
    if (!file_) create_file();
    file_->write(buffer_);
    written_ += buffer_.size();
    buffer_.clear();
    return path_;
  }

  void keep_as(const fs::path& path) {
    flush();
    file_->sync();
    rename_file(path_, path);
    file_.reset();
  }

 private:
  static constexpr const char* extension = ".partial";

  void create_file() {
    std::error_code reported_by_the_open;
    fs::create_directories(*folder_, reported_by_the_open);
    remove_orphans();
    path_ = temporary_beside(*folder_ / "").replace_extension(extension);
    file_ = Descriptor::for_writing(path_, O_EXCL, *folder_);
    ::flock(file_->number(), LOCK_EX);
  }

  /// Those of runs that were killed: no process holds their lock, and none is just about to take it.
  void remove_orphans() const {
    std::error_code ignored;
    const auto settled = fs::file_time_type::clock::now() - std::chrono::seconds(5);
    for (const fs::directory_entry& entry : fs::directory_iterator(*folder_, ignored)) {
      if (entry.path().extension() != extension || entry.last_write_time(ignored) > settled) continue;
      const int number = ::open(entry.path().c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK);
      if (number < 0) continue;
      if (::flock(number, LOCK_EX | LOCK_NB) == 0) fs::remove(entry.path(), ignored);
      ::close(number);
    }
  }

  std::optional<fs::path> folder_;
  std::string buffer_;
  fs::path path_;
  std::optional<Descriptor> file_;
  std::uint64_t written_ = 0;
};

}  // namespace lathe::detail
