// This folder is written once for CUDA and HIP, whose calls differ only in their prefix. A build has one of
// them, as Kokkos has one GPU back end.
#pragma once

#include <memory>
#include <string_view>
#include <type_traits>

#if defined(LATHE_WITH_CUDA)
#include <lathe/backend/cuda/api.hpp>
#elif defined(LATHE_WITH_ROCM)
#include <lathe/backend/rocm/api.hpp>
#else
#error "lathe: this header is for programs that link lathe::cuda or lathe::rocm"
#endif

namespace lathe::detail::native {

using Status = LATHE_GPU_API(Error_t);
using StreamHandle = LATHE_GPU_API(Stream_t);

/// The runtime would report a failure again to the next one who asks, such as Kokkos after a launch.
inline void forget_failure() { static_cast<void>(LATHE_GPU_API(GetLastError)()); }

/// Work is queued, so the fault may lie in earlier work than `doing`.
inline void check(Status status, std::string_view doing) {
  if (status == LATHE_GPU_API(Success)) return;
  forget_failure();
  throw Error(cat(runtime_name, " failed while ", doing, ": ", LATHE_GPU_API(GetErrorString)(status), " (",
                  LATHE_GPU_API(GetErrorName)(status), ')'));
}

/// Destroying a handle fails only once the device has, which has been reported by then.
template <auto destroy>
struct Destroy {
  template <class Object>
  void operator()(Object* handle) const {
    static_cast<void>(destroy(handle));
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

/// Calls `create(&handle)`, which throws if it fails.
template <class Owner, class Create>
Owner make_owned(const Create& create) {
  typename Owner::pointer handle = nullptr;
  create(&handle);
  return Owner(handle);
}

}  // namespace lathe::detail::native
