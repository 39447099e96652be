// All that a GPU's maker must supply. Everything else in this folder is shared, and the tests run it on a
// vendor that the host plays.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include <lathe/backend/gpu/attention/fused_call.hpp>
#include <lathe/backend/gpu/blas_call.hpp>
#include <lathe/backend/gpu/collective.hpp>
#include <lathe/backend/kokkos/arena.hpp>
#include <lathe/backend/machine.hpp>
#include <lathe/backend/ranks/ranks.hpp>

namespace lathe::detail {

/// Each runs its work in order. Between them, and with the host, only events give an order.
enum class Stream { compute, transfer, collective };

inline constexpr Stream all_streams[]{Stream::compute, Stream::transfer, Stream::collective};

/// One device. Only `wait_on_host` waits. Work goes to the compute stream, unless a stream is named.
template <class V>
concept GpuVendor =
    std::constructible_from<V, DeviceOptions> && std::copyable<typename V::Event> &&
    std::constructible_from<typename V::Link, V&, Ranks> &&
    requires(V v, Stream stream, typename V::Event event, void* memory, Index count, Arena& arena,
             std::int32_t* ids, std::function<void()> work, BlasCall product, FusedShape shape,
             FusedCall attention, typename V::Link link, std::span<const Collective> collectives) {
      { v.describe() } -> std::same_as<DeviceInfo>;
      { V::peak_gemm_size } -> std::convertible_to<Index>;
      { V::tuning } -> std::convertible_to<OpTuning>;
      { V::has_graphs } -> std::convertible_to<bool>;

      { v.allocate(count) } -> std::same_as<Arena::Memory>;  // null if there is no room
      { v.allocate_pinned(count) } -> std::same_as<Arena::Memory>;
      v.copy(stream, memory, memory, count);  // within device and pinned memory

      { v.mark(stream) } -> std::same_as<typename V::Event>;
      v.wait(stream, event);
      v.wait_on_host(event, work);  // which it calls all the while
      v.replay(v.capture(work));    // of what `work` gives the compute stream

      // v.launch(label, grid, kernel), for any kernel
      v.sort_by_key(arena, ids, ids, count);
      v.running_sum(arena, ids, count);
      { v.can_multiply(product) } -> std::same_as<bool>;  // it can any that is plain
      v.multiply(product);
      { v.ragged_statistics() } -> std::same_as<bool>;
      { v.fused_workspace(shape) } -> std::same_as<std::optional<Index>>;  // nothing if it has no kernel
      v.attend(attention);

      // A link joins some ranks' devices. Destroying it gives up what it has under way.
      link.run(collectives);  // on the collective stream
      link.check();
      V::Link::destroy_together(work);
    };

/// For a vendor that leaves all attention to the tiles.
struct WithoutFusedAttention {
  static bool ragged_statistics() { return false; }
  static std::optional<Index> fused_workspace(const FusedShape& /*shape*/) { return {}; }
  static void attend(const FusedCall& /*call*/) { throw Error("this device has no fused attention"); }
};

}  // namespace lathe::detail
