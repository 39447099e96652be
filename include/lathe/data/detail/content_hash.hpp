// Knows files by their content, and reads one again only when it has changed.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <iomanip>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <sys/stat.h>
#include <xxhash.h>

#include <lathe/core/error.hpp>
#include <lathe/core/parallel.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

/// XXH3's 128 bits, in hexadecimal.
inline std::string hash_text(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return cat(std::hex, std::setfill('0'), std::setw(16), hash.high64, std::setw(16), hash.low64);
}

/// The bytes of the hashes of a file's pieces, or of one of `shares` runs of them.
inline std::string piece_hashes(const fs::path& path, std::uint64_t share = 0, std::uint64_t shares = 1) {
  constexpr std::uint64_t piece_bytes = 1 << 20;
  const Descriptor file = Descriptor::for_reading(path);
  const std::uint64_t size = file.size().value_or(0);
  const std::uint64_t pieces = size / piece_bytes + 1, first = pieces * share / shares;
  // Not of XXH128_hash_t: nvcc 13 crashes on a vector of a struct that has no name of its own.
  std::vector<std::array<std::uint64_t, 2>> hashes(pieces * (share + 1) / shares - first);
  for_each_index_in_parallel(std::ssize(hashes), [&](std::uint64_t i) {
    const std::uint64_t start = (first + i) * piece_bytes;
    std::string piece(std::min(piece_bytes, size - start), '\0');
    file.read_at(start, piece.data(), piece.size());
    const XXH128_hash_t hash = XXH3_128bits(piece.data(), piece.size());
    hashes[i] = {hash.low64, hash.high64};
  });
  if (hashes.empty()) return "";
  return {reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof hashes.front()};
}

/// The hash of its pieces' hashes, so that threads and ranks can share the work.
inline std::string hash_file(const fs::path& path) { return hash_text(piece_hashes(path)); }

/// What changes when a file does. The time of change, unlike that of modification, cannot be set back.
struct FileStamp {
  std::uint64_t size = 0, inode = 0;
  std::chrono::nanoseconds modified{}, changed{};

  static FileStamp of(const fs::path& path) {
    struct stat facts{};
    if (::stat(path.c_str(), &facts) != 0) throw InputError(system_failure(path, "open"));
    const auto since_1970 = [](timespec time) {
      return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    };
#ifdef __APPLE__
    const timespec modified = facts.st_mtimespec, changed = facts.st_ctimespec;
#else
    const timespec modified = facts.st_mtim, changed = facts.st_ctim;
#endif
    return {static_cast<std::uint64_t>(facts.st_size), facts.st_ino, since_1970(modified),
            since_1970(changed)};
  }

  /// Whether a write from now on would show: clocks of file systems tick slowly, and some in whole seconds.
  bool has_settled() const {
    using namespace std::chrono_literals;
    const std::chrono::nanoseconds tick = changed % 1s == 0ns ? 2s : 20ms;
    return std::chrono::abs(std::chrono::system_clock::now().time_since_epoch() - changed) > tick;
  }

  std::string text() const { return cat(size, ' ', inode, ' ', modified.count(), ' ', changed.count()); }

  bool operator==(const FileStamp&) const = default;
};

/// The hashes that a JSON file remembers. If that is missing or unusable, files are only read again.
class KnownHashes {
 public:
  static constexpr int format_version = 1;

  explicit KnownHashes(fs::path memo) : memo_(std::move(memo)) {
    std::error_code missing;
    if (!fs::is_regular_file(memo_, missing)) return;
    try {
      const JsonFields saved(read_json(memo_), memo_.string());
      if (saved.get<int>("format_version") != format_version) return;
      for (const auto& entry : saved.get<std::vector<std::vector<std::string>>>("hashes")) {
        if (entry.size() == 2) known_[entry[0]] = entry[1];
      }
    } catch (const Error&) {
      known_.clear();
    }
  }

  std::string of(const fs::path& file, const FileStamp& stamp) {
    const std::string key = cat(hash_text(fs::absolute(file).string()), ' ', stamp.text());
    if (const auto found = known_.find(key); found != known_.end()) return current_[key] = found->second;
    const bool has_settled = stamp.has_settled();
    std::string hash = hash_file(file);
    if (has_settled) current_[key] = hash;
    return hash;
  }

  /// Keeps those that were asked for.
  void save() const {
    if (current_ == known_) return;
    Json hashes = Json::array();
    for (const auto& [key, hash] : current_) hashes.push_back(Json::array({key, hash}));
    write_json(memo_, {{"format_version", format_version}, {"hashes", std::move(hashes)}});
  }

 private:
  fs::path memo_;
  std::map<std::string, std::string> known_, current_;  // by path and stamp
};

}  // namespace lathe::detail
