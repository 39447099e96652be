// Preloaded into the command, it fills the disk: of the calls that need room, those from number
// $FULL_FROM_CALL on fail. The first write to fail leaves half of its bytes, as a real one may.
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdlib>

#include <dlfcn.h>
#include <sys/types.h>

namespace {

std::atomic<long> calls = 0;

/// Below 0 while there is room.
long calls_since_full() {
  const char* first = std::getenv("FULL_FROM_CALL");
  return first != nullptr ? ++calls - std::strtol(first, nullptr, 10) : -1;
}

int no_space() {
  errno = ENOSPC;
  return -1;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

ssize_t write(int file, const void* bytes, std::size_t count) {
  const long late = file > 2 ? calls_since_full() : -1;
  if (late > 0 || (late == 0 && count < 2)) return no_space();
  return next<decltype(write)>("write")(file, bytes, late == 0 ? count / 2 : count);
}

int fsync(int file) { return calls_since_full() >= 0 ? no_space() : next<decltype(fsync)>("fsync")(file); }

int rename(const char* from, const char* to) noexcept {
  return calls_since_full() >= 0 ? no_space() : next<decltype(rename)>("rename")(from, to);
}

int mkdir(const char* path, mode_t mode) noexcept {
  return calls_since_full() >= 0 ? no_space() : next<decltype(mkdir)>("mkdir")(path, mode);
}
}
