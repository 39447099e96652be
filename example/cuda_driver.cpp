// Kokkos calls three functions of NVIDIA's driver, so without a driver the system's loader would refuse the
// program before lathe could say what is missing. These take their place, and open the driver at the first
// call.
#include <dlfcn.h>

namespace {

template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  constexpr int not_found = 500;  // CUDA_ERROR_NOT_FOUND
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver != nullptr ? dlsym(driver, name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : not_found;
}

}  // namespace

#pragma GCC visibility push(hidden)
extern "C" {
int cuStreamGetCtx(void* stream, void** context) { return call_driver(__func__, stream, context); }
int cuCtxPushCurrent_v2(void* context) { return call_driver(__func__, context); }
int cuCtxGetDevice(int* device) { return call_driver(__func__, device); }
}
#pragma GCC visibility pop
