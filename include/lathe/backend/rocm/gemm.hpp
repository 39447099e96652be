// GEMM by hipBLAS, which keeps its own choice of kernel for each form of call.
#pragma once

#include <string_view>
#include <utility>

#ifndef HIPBLAS_V2
#define HIPBLAS_V2  // hipDataType and hipblasComputeType_t, which are the only form from ROCm 7 on
#endif
#include <hipblas/hipblas.h>

#include <lathe/backend/gpu/blas_call.hpp>
#include <lathe/backend/gpu/native/status.hpp>

namespace lathe::detail::native {

class HipBlas {
 public:
  /// Some kernels add parts of a sum atomically, in an order that varies.
  HipBlas(hipStream_t stream, bool is_deterministic) {
    require(hipblasSetStream(handle_.get(), stream), "taking a stream");
    require(hipblasSetAtomicsMode(handle_.get(),
                                  is_deterministic ? HIPBLAS_ATOMICS_NOT_ALLOWED : HIPBLAS_ATOMICS_ALLOWED),
            "setting its atomics");
  }

  /// `call` is plain.
  void multiply(const BlasCall& call) const {
    const float beta = call.beta();
    const hipDataType inputs = type_of(call.inputs);
    require(hipblasGemmStridedBatchedEx(
                handle_.get(), operation_on(call.a), operation_on(call.b), narrow(call.d.rows),
                narrow(call.d.cols), narrow(call.depth()), &call.alpha, call.a.data, inputs,
                narrow(call.a.leading), call.a.batch_stride, call.b.data, inputs, narrow(call.b.leading),
                call.b.batch_stride, &beta, call.result(), type_of(call.output), narrow(call.d.leading),
                call.d.batch_stride, narrow(call.batches), HIPBLAS_COMPUTE_32F, HIPBLAS_GEMM_DEFAULT),
            "multiplying");
  }

 private:
  using Handle = Owned<hipblasHandle_t, hipblasDestroy>;

  static void require(hipblasStatus_t status, std::string_view doing) {
    if (status != HIPBLAS_STATUS_SUCCESS)
      throw Error(cat("hipBLAS failed while ", doing, ": ", hipblasStatusToString(status)));
  }

  static int narrow(Index size) {
    if (!std::in_range<int>(size)) throw Error(cat("hipBLAS takes sizes below 2^31, got ", size));
    return static_cast<int>(size);
  }
  static hipblasOperation_t operation_on(const BlasMatrix& x) {
    return x.is_transposed ? HIPBLAS_OP_T : HIPBLAS_OP_N;
  }
  static hipDataType type_of(Element element) {
    return element == Element::bf16 ? HIP_R_16BF : element == Element::f16 ? HIP_R_16F : HIP_R_32F;
  }

  Handle handle_ =
      make_owned<Handle>([](hipblasHandle_t* made) { require(hipblasCreate(made), "starting"); });
};

}  // namespace lathe::detail::native
