// The Cpu back end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/cpu/attention_backward.hpp>
#include <lathe/backend/cpu/attention_forward.hpp>
#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/cpu/gemm.hpp>
#include <lathe/backend/cpu/memory.hpp>
#include <lathe/backend/cpu/peak.hpp>
#include <lathe/backend/kokkos/ops.hpp>
#include <lathe/backend/kokkos/sort.hpp>
#include <lathe/backend/kokkos/started.hpp>

#ifdef LATHE_WITH_ONEDNN
#include <lathe/backend/cpu/onednn.hpp>
#endif

namespace lathe::detail {

/// Only a bf16 run multiplies in bf16. Any other widens its panels, and loses nothing of its weights.
template <class T>
MatrixKernels kernels_for(Isa isa) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (isa == Isa::avx512_bf16) return matrix_kernels(Avx512Bf16{});
  }
#endif
  return with_simd(isa, [](auto simd) { return matrix_kernels(simd); });
}

template <class T>
VendorGemm vendor_gemm_for([[maybe_unused]] Isa isa) {
#ifdef LATHE_WITH_ONEDNN
  if (std::is_same_v<T, BFloat16> && isa >= Isa::amx) return onednn_gemm(Element::bf16);
#endif
  return {};
}

template <class T>
class CpuEngine {
 public:
  using Tensor = DenseTensor;
  using Scalar = T;

  CpuEngine() : CpuEngine(chosen_isa()) {}
  explicit CpuEngine(Isa isa) : CpuEngine(isa, kernels_for<T>(isa), vendor_gemm_for<T>(isa)) {}
  CpuEngine(Isa isa, const MatrixKernels& kernels, VendorGemm vendor_gemm = {})
      : context_(std::make_shared<CpuContext>(CpuContext{isa, kernels, level2_cache_bytes(),
                                                         std::make_shared<Arena>(host_slab),
                                                         std::move(vendor_gemm)})) {
    require_runtime();
  }

  std::string description() const {
    return cat("cpu (", name_of(context_->isa), ", ", worker_count(),
               worker_count() == 1 ? " thread)" : " threads)");
  }
  Element element() const { return element_of<T>; }
  static constexpr OpTuning tuning() { return {}; }
  Index peak_memory_bytes() const { return peak_resident_bytes(); }

  /// Of the matrix products so far, attention's included.
  double flops() const { return context_->flops; }
  /// Per second, on all threads, in the arithmetic that this engine's GEMM uses. The first call measures it.
  /// If real work has `reached` more, the machine was busy at that time, so the tile is measured again.
  /// A vendor's GEMM is not: its operands would take memory that no plan has counted.
  double peak_flops(double reached = 0) const {
    double& peak = context_->peak_flops;
    if (peak == 0) peak = measure_peak(*context_);
    if (peak < reached) peak = std::max(measure_tile_peak(context_->kernels), reached);
    return peak;
  }

  /// Pages come as they are touched, each op has ended when it returns, and an upload is a copy within the
  /// host.
  void reserve(Index /*bytes*/) const {}
  void synchronize() const {}
  void expect_uploads(std::span<const std::span<const std::byte>> /*uploads*/) const {}

  /// For kernels of the user's.
  static HostSpace space() { return {}; }

  Arena& arena() const { return *context_->arena; }
  void copy_in(void* to, const void* from, Index bytes) const { copy_out(to, from, bytes); }
  void copy_out(void* to, const void* from, Index bytes) const {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void sort_by_key(std::int32_t* keys, std::int32_t* values, Index count) const {
    stable_sort_by_key(thrust::host, arena(), keys, values, count);
  }
  void running_sum(std::int32_t* values, Index count) const {
    running_sum_in_place(thrust::host, arena(), values, count);
  }

  void gemm(const Gemm& gemm) const {
    context_->flops += gemm.flops();
    cpu_gemm(*context_, gemm);
  }
  void attention_forward(const AttentionCall& call) const {
    context_->flops += AttentionCall::forward_products * call.flops_per_product();
    cpu_attention_forward(*context_, call);
  }
  void attention_backward(const AttentionCall& call) const {
    context_->flops += AttentionCall::backward_products * call.flops_per_product();
    cpu_attention_backward(*context_, call);
  }

  template <class Kernel>
  void launch(const char* label, Extent extent, const Kernel& kernel) const {
    context_->launch(label, extent, kernel);
  }

 private:
  std::shared_ptr<CpuContext> context_;
};

}  // namespace lathe::detail
