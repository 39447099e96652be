// GEMM by cuBLASLt, with a plan kept for each form of call.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include <cublasLt.h>

#include <lathe/backend/gpu/blas_call.hpp>
#include <lathe/backend/gpu/native/streams.hpp>

namespace lathe::detail::native {

class CublasLt {
 public:
  bool can_multiply(const BlasCall& call) { return plan_for(call).algorithm.has_value(); }

  void multiply(const BlasCall& call, cudaStream_t stream) {
    const Plan& plan = plan_for(call);
    if (!plan.algorithm) {
      throw Error(cat("cuBLASLt has no kernel for a product of ",
                      Shape{call.d.cols, call.depth(), call.d.rows}, " in ", name_of(call.inputs),
                      " on this GPU",
                      call.inputs == Element::bf16 ? "; below CUDA capability 8.0, use fp16" : ""));
    }
    if (call.bias != nullptr) set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
    const float beta = call.beta();
    require(cublasLtMatmul(handle_.get(), plan.operation.get(), &call.alpha, call.a.data, plan.a.get(),
                           call.b.data, plan.b.get(), &beta, c_of(call), plan.d.get(), call.result(),
                           plan.d.get(), &*plan.algorithm, workspace_.get(), workspace_bytes, stream),
            "multiplying");
  }

 private:
  using Handle = Owned<cublasLtHandle_t, cublasLtDestroy>;
  using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

  struct Plan {
    Operation operation;
    Layout a, b, d;
    std::optional<cublasLtMatmulAlgo_t> algorithm{};
  };
  using Key = std::array<std::array<Index, 6>, 4>;

  static constexpr std::uint64_t workspace_bytes = 32 << 20;  // what NVIDIA advises for Hopper
  static constexpr std::size_t most_plans = 1 << 14;          // each count of tokens brings a few dozen

  static void require(cublasStatus_t status, std::string_view doing) {
    if (status != CUBLAS_STATUS_SUCCESS)
      throw Error(cat("cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(status)));
  }

  template <class Value>
  static void set(const Operation& operation, cublasLtMatmulDescAttributes_t name, Value value) {
    require(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof value),
            "describing a product");
  }
  template <class Value>
  static void set(const Layout& layout, cublasLtMatrixLayoutAttribute_t name, Value value) {
    require(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof value),
            "describing a matrix");
  }
  template <class Value>
  static void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, Value value) {
    require(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof value),
            "describing a search");
  }

  static const std::byte* c_of(const BlasCall& call) { return call.c != nullptr ? call.c : call.d.data; }

  /// No kernel needs more than 16 bytes. The search would assume 256.
  static std::uint32_t alignment_of(const std::byte* data) {
    return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | 16);
  }

  /// That of every column of every matrix in the batch.
  static std::uint32_t alignment_of(const std::byte* data, const BlasMatrix& x, Element element) {
    const auto steps = static_cast<std::uintptr_t>((x.leading | x.batch_stride) * bytes_of(element));
    return std::min(alignment_of(data), 1U << std::countr_zero(steps | 16));
  }

  static Key key_of(const BlasCall& call) {
    const auto of = [](const BlasMatrix& x) {
      return std::array<Index, 6>{x.rows,         x.cols,          x.leading,
                                  x.batch_stride, x.is_transposed, alignment_of(x.data)};
    };
    return {of(call.a),
            of(call.b),
            of(call.d),
            {static_cast<Index>(call.inputs), static_cast<Index>(call.output), call.batches,
             alignment_of(c_of(call)), c_of(call) == call.d.data,
             call.bias != nullptr ? alignment_of(call.bias) : 0}};
  }

  static Layout layout_of(const BlasMatrix& x, Element element, Index batches) {
    const cudaDataType type = element == Element::bf16  ? CUDA_R_16BF
                              : element == Element::f16 ? CUDA_R_16F
                                                        : CUDA_R_32F;
    auto layout = make_owned<Layout>([&](cublasLtMatrixLayout_t* made) {
      require(cublasLtMatrixLayoutCreate(made, type, x.rows, x.cols, x.leading), "describing a matrix");
    });
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{x.batch_stride});
    return layout;
  }

  /// fp32 is multiplied as fp32, and not as TF32, which is PyTorch's default too.
  static Operation operation_of(const BlasCall& call) {
    auto operation = make_owned<Operation>([](cublasLtMatmulDesc_t* made) {
      require(cublasLtMatmulDescCreate(made, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a product");
    });
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, call.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, call.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (call.bias != nullptr) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);  // the search reads its alignment
    }
    return operation;
  }

  /// A split sum must stay in fp32 until its end.
  static Preference preference_for(const BlasCall& call) {
    auto preference = make_owned<Preference>([](cublasLtMatmulPreference_t* made) {
      require(cublasLtMatmulPreferenceCreate(made), "describing a search");
    });
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        alignment_of(call.a.data, call.a, call.inputs));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        alignment_of(call.b.data, call.b, call.inputs));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        alignment_of(c_of(call), call.d, call.output));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        alignment_of(call.d.data, call.d, call.output));
    return preference;
  }

  const Plan& plan_for(const BlasCall& call) {
    const Key key = key_of(call);
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
    if (plans_.size() == most_plans) plans_.clear();

    Plan plan{operation_of(call), layout_of(call.a, call.inputs, call.batches),
              layout_of(call.b, call.inputs, call.batches), layout_of(call.d, call.output, call.batches)};
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.d.get(), plan.d.get(),
        preference_for(call).get(), 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) require(status, "choosing a kernel");
    if (status == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS)
      plan.algorithm = best.algo;
    return plans_.emplace(key, std::move(plan)).first->second;
  }

  static Arena::Memory new_workspace() {
    Arena::Memory memory = Streams::allocate(workspace_bytes);  // on 256 bytes, as it must be
    if (!memory) throw Error("out of GPU memory before any tensor was made; end other programs on the GPU");
    return memory;
  }

  Handle handle_ =
      make_owned<Handle>([](cublasLtHandle_t* made) { require(cublasLtCreate(made), "starting"); });
  Arena::Memory workspace_ = new_workspace();
  std::map<Key, Plan> plans_;
};

}  // namespace lathe::detail::native
