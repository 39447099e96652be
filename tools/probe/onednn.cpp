// Succeeds if oneDNN loads beside Kokkos's libraries, and would share their OpenMP threads.
#include <cstdio>

#include <dlfcn.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

namespace {

/// The library that calls to `symbol` reach, or null.
const void* provider_of(const char* symbol) {
  Dl_info info{};
  const void* address = dlsym(RTLD_DEFAULT, symbol);
  return address != nullptr && dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

int refuse(const char* reason) {
  std::puts(reason);
  return 1;
}

}  // namespace

int main() {
  if (dnnl_version()->cpu_runtime != DNNL_RUNTIME_OMP) return refuse("it does not use OpenMP");
  omp_set_num_threads(1);  // links this compiler's runtime, as lathe's programs do
  // GCC's code starts threads through the second symbol, and Clang's and Intel's through the first.
  const void* llvm = provider_of("__kmpc_fork_call");
  if (llvm != nullptr && llvm != provider_of("GOMP_parallel")) return refuse("it has another OpenMP runtime");
}
