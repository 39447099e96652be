// One repository's folder in the Hugging Face cache, laid out as huggingface_hub lays it out.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

inline bool is_commit_hash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Whether an etag can safely be a file's name.
inline bool is_blob_name(std::string_view etag) {
  constexpr std::size_t longest = 200;
  return !etag.empty() && etag.size() <= longest && etag.front() != '.' &&
         std::ranges::all_of(etag, is_portable_character);
}

/// Every revision, commit, etag and file name given to this class has been checked to stay inside it.
class RepoCache {
 public:
  RepoCache(const fs::path& cache, std::string repo) {
    if (const auto slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
    folder_ = cache / ("models--" + repo);
    locks_ = cache / ".locks" / folder_.filename();
  }

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

  bool has_blob(const std::string& etag, std::uint64_t size) const {
    std::error_code error;
    return fs::file_size(blob(etag), error) == size && !error;
  }

  /// The commit that a revision stood for when it was last downloaded.
  std::optional<std::string> commit_of(const std::string& revision) const {
    if (is_commit_hash(revision)) return revision;
    if (!is_file(ref(revision))) return std::nullopt;
    const std::string commit = trim_blanks(read_file(ref(revision)));
    return is_commit_hash(commit) ? std::optional(commit) : std::nullopt;
  }

  void set_commit_of(const std::string& revision, const std::string& commit) const {
    if (commit_of(revision) != commit) write_file(with_folder(ref(revision)), commit);
  }

  bool is_known_absent(const std::string& commit, std::string_view file) const {
    return is_file(absence_mark(commit, file));
  }

  /// The mark only saves a request, so a cache that cannot take it is no error.
  void mark_absent(const std::string& commit, std::string_view file) const {
    const fs::path mark = absence_mark(commit, file);
    std::error_code ignored;
    fs::create_directories(mark.parent_path(), ignored);
    if (const int number = ::open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666); number >= 0)
      ::close(number);
  }

  /// Waits for the right to download a blob, which lasts as long as the result. Where the file system has no
  /// locks, two downloads only repeat each other's work: they write the same bytes to the same places.
  Descriptor lock(const std::string& etag, std::string_view file, const Log& log) const {
    const fs::path path = with_folder(locks_ / (etag + ".lock"));
    auto held = Descriptor::for_writing(path, 0, path);
    if (::flock(held.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      log(cat("Waiting for another program that is downloading ", file));
      uninterrupted([&] { return ::flock(held.number(), LOCK_EX); });
    }
    return held;
  }

  /// Opens what earlier attempts downloaded of a blob, if anything.
  Descriptor open_partial(const std::string& etag) const {
    const fs::path path = with_folder(blob(etag + ".incomplete"));
    return Descriptor::for_writing(path, 0, path);
  }

  void finish_partial(const Descriptor& partial, const std::string& etag) const {
    partial.sync();
    // Without locks, another download may have renamed it first.
    if (is_file(partial.path())) rename_file(partial.path(), blob(etag));
  }

  /// Makes a blob appear in a snapshot: as a relative link, or as a copy where links are not to be had.
  void link(const std::string& commit, std::string_view file, const std::string& etag) const {
    const fs::path path = with_folder(snapshot(commit) / file);
    const fs::path temporary = temporary_beside(path);
    std::error_code error;
    fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), temporary, error);
    if (error) fs::copy_file(blob(etag), temporary, error);
    if (!error) fs::rename(temporary, path, error);
    if (error) {
      ::unlink(temporary.c_str());
      throw Error(cat(path.string(), ": cannot write: ", error.message()));
    }
  }

 private:
  fs::path ref(const std::string& revision) const { return folder_ / "refs" / revision; }

  fs::path absence_mark(const std::string& commit, std::string_view file) const {
    return folder_ / ".no_exist" / commit / file;
  }

  static fs::path with_folder(fs::path file) {
    std::error_code error;
    fs::create_directories(file.parent_path(), error);
    if (error)
      throw Error(cat(file.parent_path().string(), ": cannot create: ", error.message(),
                      "; HF_HOME chooses where models are kept"));
    return file;
  }

  fs::path folder_, locks_;
};

}  // namespace lathe::detail
