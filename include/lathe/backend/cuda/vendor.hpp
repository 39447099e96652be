// NVIDIA's part of the Cuda back end.
#pragma once

#include <optional>

#include <lathe/backend/cuda/attention.hpp>
#include <lathe/backend/cuda/gemm.hpp>
#include <lathe/backend/gpu/native/streams.hpp>

namespace lathe::detail {

class CudaVendor : public native::Streams {
 public:
  explicit CudaVendor(const DeviceOptions& options) : attention_(compute_stream(), options) {}

  bool can_multiply(const BlasCall& call) { return blas_.can_multiply(call); }
  void multiply(const BlasCall& call) { blas_.multiply(call, compute_stream()); }

  /// cuDNN's kernels for capabilities 8 and 12 take statistics only by head, as all did before 9.6.
  bool ragged_statistics() const {
    return (capability_ / 10 == 9 || capability_ / 10 == 10) && cudnnGetVersion() >= 90600;
  }
  std::optional<Index> fused_workspace(const FusedShape& shape) {
    return capability_ >= 80 ? attention_.workspace(shape) : std::nullopt;
  }
  void attend(const FusedCall& call) { attention_.attend(call); }

 private:
  int capability_ = describe().cuda_capability;
  native::CublasLt blas_;
  native::CudnnAttention attention_;
};

}  // namespace lathe::detail
