// The Cpu back end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/cpu/attention_backward.hpp>
#include <lathe/backend/cpu/attention_forward.hpp>
#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/cpu/gemm.hpp>
#include <lathe/backend/cpu/memory.hpp>
#include <lathe/backend/kokkos/ops.hpp>
#include <lathe/backend/kokkos/sort.hpp>

namespace lathe::detail {

class CpuEngine {
 public:
  using Tensor = DenseTensor;
  using Scalar = float;

  CpuEngine() : CpuEngine(chosen_isa()) {}
  explicit CpuEngine(Isa isa)
      : CpuEngine(isa, with_simd(isa, [](auto simd) { return matrix_kernels(simd); })) {}
  CpuEngine(Isa isa, const MatrixKernels& kernels)
      : context_(std::make_shared<CpuContext>(
            CpuContext{isa, kernels, level2_cache_bytes(), std::make_shared<Arena>(host_slab)})) {
    if (!Kokkos::is_initialized())
      throw Error("make a lathe::Runtime first, and keep it until the end of main");
  }

  std::string description() const {
    return cat("cpu (", name_of(context_->isa), ", ", worker_count(),
               worker_count() == 1 ? " thread)" : " threads)");
  }
  Index peak_memory_bytes() const { return peak_resident_bytes(); }

  Arena& arena() const { return *context_->arena; }
  void copy_in(void* to, const void* from, Index bytes) const { copy_out(to, from, bytes); }
  void copy_out(void* to, const void* from, Index bytes) const {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void sort_by_key(std::int32_t* keys, std::int32_t* values, Index count) const {
    stable_sort_by_key(thrust::host, arena(), keys, values, count);
  }

  void gemm(const Gemm& gemm) const { cpu_gemm(*context_, gemm); }
  void attention_forward(const AttentionCall<float>& call) const { cpu_attention_forward(*context_, call); }
  void attention_backward(const AttentionCall<float>& call) const { cpu_attention_backward(*context_, call); }

  template <class Kernel>
  void launch(const char* label, Extent extent, const Kernel& kernel) const {
    constexpr Index min_task_elements = 1 << 14;
    constexpr Index tasks_per_worker = 8;
    const Index task_rows = std::max(ceil_div(min_task_elements, std::max<Index>(extent.width, 1)),
                                     ceil_div(extent.rows, tasks_per_worker * worker_count()));
    run_tasks(label, ceil_div(extent.rows, task_rows), [&](Index task, int /*worker*/) {
      const Index first = task * task_rows;
      const Index end = std::min(first + task_rows, extent.rows);
      context_->vectorised([&]() LATHE_INLINE_LAMBDA {
        const Kernel local = kernel;  // a copy, which the kernel's stores cannot alias
        for (Index row = first; row < end; ++row) local(row, VectorLanes{});
      });
    });
  }

 private:
  std::shared_ptr<CpuContext> context_;
};

}  // namespace lathe::detail
