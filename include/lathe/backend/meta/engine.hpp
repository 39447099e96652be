// The back end of shapes alone. It takes the same ops as the Kokkos devices, so it allocates as they do, but
// it only counts bytes and FLOPs: it holds no memory and computes nothing.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/kokkos/ops.hpp>

namespace lathe::detail {

/// Its precision is a value and not a type, so that models are compiled for it once.
class MetaEngine {
 public:
  using Tensor = DenseTensor;
  using Scalar = void;

  explicit MetaEngine(Element element = Element::f32) : element_(element) {}

  Element element() const { return element_; }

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
  void running_sum(std::int32_t* /*values*/, Index /*count*/) const {}
  template <class Kernel>
  void launch(const char* /*label*/, Extent /*extent*/, const Kernel& /*kernel*/) const {}

  void gemm(const Gemm& gemm) const { *flops_ += gemm.flops(); }
  void attention_forward(const AttentionCall& call) const {
    *flops_ += AttentionCall::forward_products * call.flops_per_product();
  }
  void attention_backward(const AttentionCall& call) const {
    *flops_ += AttentionCall::backward_products * call.flops_per_product();
  }

 private:
  // An address to add offsets to. Nothing reads it.
  static Arena::Memory imaginary_slab(Index /*bytes*/) {
    return {std::make_shared<char>(),
            reinterpret_cast<std::byte*>(Arena::alignment)};  // NOLINT(*-int-to-ptr)
  }

  Element element_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>(imaginary_slab);
  std::shared_ptr<double> flops_ = std::make_shared<double>(0);
};

}  // namespace lathe::detail
