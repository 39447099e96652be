// AMD's part of the Rocm back end. hipBLAS has no epilogues and no attention, so the shared code does both.
#pragma once

#include <optional>

#include <lathe/backend/gpu/native/streams.hpp>
#include <lathe/backend/rocm/gemm.hpp>

namespace lathe::detail {

class RocmVendor : public native::Streams, public WithoutFusedAttention {
 public:
  explicit RocmVendor(const DeviceOptions& options) : blas_(compute_stream(), options.is_deterministic) {}

  static bool can_multiply(const BlasCall& call) { return call.is_plain(); }
  void multiply(const BlasCall& call) const { blas_.multiply(call); }

 private:
  native::HipBlas blas_;
};

}  // namespace lathe::detail
