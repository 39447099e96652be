// The back end of the Cuda and Rocm devices. Ops return as soon as their work is queued, and only reading a
// tensor waits. Tensors may share memory in turn, since all that touches them is ordered by one stream.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/gpu/attention/fused.hpp>
#include <lathe/backend/gpu/attention/tiled.hpp>
#include <lathe/backend/gpu/commands.hpp>
#include <lathe/backend/gpu/communicator.hpp>
#include <lathe/backend/gpu/gemm.hpp>
#include <lathe/backend/gpu/transfers.hpp>
#include <lathe/backend/gpu/wide/adamw.hpp>
#include <lathe/backend/gpu/wide/elementwise.hpp>
#include <lathe/backend/gpu/wide/loss.hpp>
#include <lathe/backend/gpu/wide/norm.hpp>
#include <lathe/backend/gpu/wide/sums.hpp>
#include <lathe/backend/kokkos/ops.hpp>
#include <lathe/backend/kokkos/started.hpp>

namespace lathe::detail {

template <GpuVendor V>
struct GpuContext {
  std::shared_ptr<GpuDevice<V>> device;
  std::shared_ptr<Arena> arena;
  Transfers<V> transfers;
  double flops = 0, peak_flops = 0;

  explicit GpuContext(const DeviceOptions& options)
      : device(std::make_shared<GpuDevice<V>>(options)),
        arena(std::make_shared<Arena>([source = device](Index bytes) { return source->allocate(bytes); },
                                      Arena::default_slab_bytes, Arena::Resident::whole_slabs)),
        transfers(*device) {}
};

template <GpuVendor V, class T>
class GpuEngine {
 public:
  using Tensor = DenseTensor;
  using Scalar = T;

  GpuEngine() : GpuEngine(DeviceOptions()) {}
  explicit GpuEngine(const DeviceOptions& options) {
    require_runtime();
    context_ = std::make_shared<GpuContext<V>>(options);
  }

  std::string description() const {
    const DeviceInfo info = vendor().describe();
    return cat(info.kind, " (", info.name, ')');
  }
  Element element() const { return element_of<T>; }
  static constexpr OpTuning tuning() { return V::tuning; }
  /// Of the device, for tensors.
  Index peak_memory_bytes() const { return arena().peak_bytes(); }

  /// Of the matrix products so far, attention's included.
  double flops() const { return context_->flops; }
  /// Per second, in a large product of this engine's element. The first call measures it.
  /// It rises to what real work has `reached`: to measure again would take memory that a run now holds.
  double peak_flops(double reached = 0) const {
    if (context_->peak_flops == 0) context_->peak_flops = measure_peak();
    context_->peak_flops = std::max(context_->peak_flops, reached);
    return context_->peak_flops;
  }

  /// Takes now what a plan says that the tensors will need. In one piece it serves passes of any size, and a
  /// lack shows before the first step.
  void reserve(Index bytes) const { arena().reserve(bytes); }

  void synchronize() const { device().wait_on_host(device().mark(Stream::compute)); }
  void expect_uploads(std::span<const Bytes> uploads) const { context_->transfers.expect(uploads); }

  /// For kernels of the user's. It comes after all that was submitted, so ask again after each op.
  auto space() const { return device().in_order().space(); }

  Arena& arena() const { return *context_->arena; }
  void copy_in(void* to, const void* from, Index bytes) const {
    context_->transfers.copy_in(static_cast<std::byte*>(to),
                                Bytes(static_cast<const std::byte*>(from), bytes));
  }
  void copy_out(void* to, const void* from, Index bytes) const {
    context_->transfers.copy_out(std::span(static_cast<std::byte*>(to), bytes),
                                 static_cast<const std::byte*>(from));
  }
  void sort_by_key(std::int32_t* keys, std::int32_t* values, Index count) const {
    if (count > 1) device().in_order().sort_by_key(arena(), keys, values, count);
  }
  void running_sum(std::int32_t* values, Index count) const {
    if (count > 1) device().in_order().running_sum(arena(), values, count);
  }

  void gemm(const Gemm& gemm) const {
    context_->flops += gemm.flops();
    multiply_on_gpu(*this, gemm);
  }
  void attention_forward(const AttentionCall& call) const {
    context_->flops += AttentionCall::forward_products * call.flops_per_product();
    if (!attend_fused(*this, call)) TiledAttention(*this, call).forward();
  }
  void attention_backward(const AttentionCall& call) const {
    context_->flops += AttentionCall::backward_products * call.flops_per_product();
    if (!attend_fused(*this, call)) TiledAttention(*this, call).backward();
  }

  /// `label` must outlive the engine, as a literal does.
  template <class Kernel>
  void launch(const char* label, Extent extent, const Kernel& kernel) const {
    if constexpr (requires(Wide<Kernel> wide) { wide.fits(extent); }) {
      if (const Wide<Kernel> wide{kernel}; wide.fits(extent))
        return launch_on(wide.grid(extent), label, wide);
    }
    launch_on(Teams{extent.rows, extent.width}, label, kernel);
  }

  // For GEMM, attention and the communicator.
  GpuDevice<V>& device() const { return *context_->device; }
  const std::byte* table(Bytes bytes) const { return context_->transfers.table(bytes); }
  bool can_multiply(const BlasCall& call) const { return vendor().can_multiply(call); }
  void multiply(const char* label, const BlasCall& call) const { device().submit(Multiply{label, call}); }
  bool ragged_statistics() const { return vendor().ragged_statistics(); }
  std::optional<Index> fused_workspace(const FusedShape& shape) const {
    return vendor().fused_workspace(shape);
  }
  void attend(const FusedCall& call) const { device().submit(Attend{call}); }

 private:
  V& vendor() const { return device().vendor(); }

  template <class Grid, class Kernel>
  void launch_on(Grid grid, const char* label, const Kernel& kernel) const {
    if (!grid.is_empty()) device().submit(LaunchKernel<Grid, Kernel>{label, grid, kernel});
  }

  /// On zeros, which draw the least power, so no real product is faster. It takes memory of its own, which
  /// leaves the arena as the plan expects it.
  double measure_peak() const {
    constexpr Index size = V::peak_gemm_size, bytes = size * size * Index{sizeof(T)};
    constexpr int rounds = 3, products = 8;
    const Arena::Memory memory = device().allocate(2 * bytes);
    launch("lathe::zeros", flat_extent(bytes),
           ZeroBytes{reinterpret_cast<unsigned char*>(memory.get()), bytes});
    const MatrixRef x{memory.get(), element(), size};
    const BlasCall call =
        blas_call(size, size, {x, x.transposed(), size}, {memory.get() + bytes, element(), size});
    double best = 0;
    for (int round = 0; round < rounds; ++round) {
      synchronize();
      const auto start = std::chrono::steady_clock::now();
      for (int product = 0; product < products; ++product) device().in_order().multiply(call);
      synchronize();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      best = std::max(best, 2.0 * size * size * size * products / time.count());
    }
    return best;
  }

  std::shared_ptr<GpuContext<V>> context_;
};

template <GpuVendor V, class T>
StreamCommunicator<GpuEngine<V, T>> communicator_for(const GpuEngine<V, T>& engine, const Ranks& ranks) {
  return {engine, ranks};
}

}  // namespace lathe::detail
