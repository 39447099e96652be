// The back end of shapes alone. It takes the same ops as the Kokkos devices, so it allocates as they do, but
// it only counts bytes and FLOPs: it holds no memory and computes nothing.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/kokkos/ops.hpp>

namespace lathe::detail {

template <class T>
class MetaEngine {
 public:
  using Tensor = DenseTensor;
  using Scalar = T;

  /// The FLOPs of matrix products so far, attention's included. Other kernels add under 1%.
  double flops() const { return *flops_; }
  /// Of tensors, without the scratch of a device's GEMM and attention.
  Index peak_memory_bytes() const { return arena_->peak_bytes(); }

  Arena& arena() const { return *arena_; }

  void copy_in(void* /*to*/, const void* /*from*/, Index /*bytes*/) const {}
  void copy_out(void* to, const void* /*from*/, Index bytes) const {
    if (bytes > 0) std::memset(to, 0, bytes);
  }
  void sort_by_key(std::int32_t* /*keys*/, std::int32_t* /*values*/, Index /*count*/) const {}
  template <class Kernel>
  void launch(const char* /*label*/, Extent /*extent*/, const Kernel& /*kernel*/) const {}

  void gemm(const Gemm& gemm) const {
    for (const GemmTerm& term : gemm.terms) *flops_ += 2.0 * gemm.rows * gemm.cols * term.depth;
  }
  void attention_forward(const AttentionCall<T>& call) const { count_attention(call, 2); }
  void attention_backward(const AttentionCall<T>& call) const { count_attention(call, 5); }

 private:
  // An address to add offsets to. Nothing reads it.
  static Arena::Memory imaginary_slab(Index /*bytes*/) {
    return {std::make_shared<char>(),
            reinterpret_cast<std::byte*>(Arena::alignment)};  // NOLINT(*-int-to-ptr)
  }

  void count_attention(const AttentionCall<T>& call, int products) const {
    for (const Sequence& sequence : call.sequences) {
      const double scores = sequence.length * (sequence.past + (sequence.length + 1) / 2.0);
      *flops_ += 2.0 * products * scores * call.spec.heads * call.spec.head_size;
    }
  }

  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>(imaginary_slab);
  std::shared_ptr<double> flops_ = std::make_shared<double>(0);
};

}  // namespace lathe::detail
