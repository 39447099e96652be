// Keeps a second run out of a run's folder. The system lets go of the lock however the process ends.
#pragma once

#include <cerrno>
#include <chrono>
#include <optional>
#include <thread>

#include <sys/file.h>
#include <sys/stat.h>

#include <lathe/io/file.hpp>

namespace lathe::detail {

/// On a file system that has no locks, it keeps nobody out.
class FolderLock {
 public:
  /// The folder must exist.
  explicit FolderLock(const fs::path& folder) : path_(folder / file_name) {
    using namespace std::chrono_literals;
    // A run that has just been killed takes a moment to end.
    for (auto waited = 0ms; !try_to_take(); waited += 20ms) {
      if (waited >= 1s)
        throw InputError(
            cat(folder.string(), ": another run is writing to it; choose another output folder"));
      std::this_thread::sleep_for(20ms);
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { ::unlink(path_.c_str()); }

  static fs::path path_in(const fs::path& folder) { return folder / file_name; }

  static void require_free(const fs::path& folder) {
    if (std::error_code absent; fs::exists(folder / file_name, absent)) const FolderLock probe(folder);
  }

 private:
  bool try_to_take() {
    file_ = Descriptor::for_writing(path_, 0, path_);
    if (::flock(file_->number(), LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
    struct stat held{}, named{};  // its last holder may have removed it since it was opened
    return ::fstat(file_->number(), &held) == 0 && ::stat(path_.c_str(), &named) == 0 &&
           held.st_ino == named.st_ino;
  }

  static constexpr const char* file_name = ".lathe-lock";  // NFS locks files, but not folders

  fs::path path_;
  std::optional<Descriptor> file_;
};

}  // namespace lathe::detail
